"""KuaiRand-Pure (Gao et al. and Kuaishou, CC BY-SA 4.0): each user's items of a day."""

from datetime import UTC, datetime

from benchmarks.public import compare
from benchmarks.workspaces import DATA


def run():
    """The last two of the six days are the test."""
    data = DATA / "kuairand"
    table = {"item": "video_id", "time": "time_ms", "click": "is_click"}
    table |= {
        "items": str(data / "video_features_basic_pure.csv"),
        "users": str(data / "user_features_pure.csv"),
    }
    return compare(data / "impressions.parquet", table, datetime(2022, 4, 29, tzinfo=UTC).timestamp())
