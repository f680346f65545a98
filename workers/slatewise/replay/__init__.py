"""Running a log through the cores, and reporting on the result."""
