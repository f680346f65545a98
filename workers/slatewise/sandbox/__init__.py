"""The simulator, and throwaway local services."""
