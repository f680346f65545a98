"""One event of each kind, with every field set."""

from slatewise.events.types import (
    FORMAT,
    Activity,
    Candidates,
    DeadLetter,
    Feedback,
    Interaction,
    Item,
    Reranked,
    Rules,
    Served,
    Spacing,
    User,
)

TIME = 1_772_442_000.123
ABOUT = {"request_id": "r1", "user_id": "ü1", "time": TIME, "item_ids": ["靴", "007"]}
FEATURES = {"category": "shoes", "price": 59.5, "code": 7, "new": True, "tags": ["red"], "sizes": []}
SERVED = Served(
    **ABOUT,
    format=FORMAT,
    list_id="l1",
    context={"device": "ios"},
    model_version=3,
    prfm_version="1.2",
    expected=[0.2, 0.1],
    user_terms=bytes(range(12)),
    item_terms=bytes(range(24)),
    item_values=bytes(16),
    logits=bytes(8),
    signals=bytes(16),
    blend=[1.0, 0.5],
)
ACTIVITY = Activity(**ABOUT, format=FORMAT, seen=[True, False], weights=[1.0, 0.0], expected=[0.2, 0.1])
FEEDBACK = Feedback(format=FORMAT, served=SERVED, seen=[True, True], weights=[0.0, -1.0])
EXAMPLES = [
    Item(item_id="i1", time=TIME, features=FEATURES),
    User(user_id="u1", time=TIME, features=FEATURES),
    Candidates(
        **ABOUT,
        scores=[0.1, -3.0],
        list_size=0,
        context=FEATURES,
        rules=Rules(
            pins={"007": 1},
            exclude=["x"],
            boosts={"靴": 1.5},
            spacing=[Spacing(attribute="brand", at_most=1, within=3)],
            hold_back=0.0,
        ),
    ),
    Reranked(
        **ABOUT,
        list_id="l1",
        strategy="full",
        proposal="beam",
        expected_clicks=0.0,
        expected_views=1.5,
        model_version=0,
        prfm_version="1.2",
        degraded="overload",
        relaxed=["spacing"],
        arm="b",
        propensities=[0.5, 1.0],
    ),
    Interaction(**ABOUT, type="click", list_id="l1"),
    SERVED,
    ACTIVITY,
    FEEDBACK,
    DeadLetter(
        topic="candidates",
        partition=0,
        offset=2**40,
        stage="rerank",
        cause="not valid UTF-8",
        time=TIME,
        key=b"",
        headers=[("trace", b"\xff"), ("trace", None)],
        value=b"\xff\x00",
        truncated=True,
    ),
]
