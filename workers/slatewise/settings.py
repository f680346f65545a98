"""The settings of a workspace: `slatewise.toml`, overridden by `SLATEWISE_*` variables."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from slatewise.errors import SlatewiseError

FILE_NAME = "slatewise.toml"
CONTROL = "control"

Strategy = Literal["incoming", "ctr", "prfm", "prm", "mmr", "dpp", "prs", "full"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
Kind = Literal["numeric", "categorical", "list", "vector"]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Tls(Section):
    enabled: bool = False
    """Connect over TLS."""
    ca_file: Path | None = None
    """The authority that signed the server's certificate. Unset: the system's."""
    cert_file: Path | None = None
    """A client certificate, for mutual TLS."""
    key_file: Path | None = None
    """The client certificate's key."""


class Kafka(Section):
    brokers: str | None = None
    """`host:port`, separated by commas. Unset: `up` starts an in-memory broker."""
    encoding: Literal["json", "protobuf"] = "json"
    """How events are written on the topics."""
    group: str = "slatewise"
    """The prefix of the consumer groups' names."""
    partitions: PositiveInt = 4
    """Partitions of each topic that `topics` creates."""
    replication: PositiveInt | None = None
    """Replicas of each topic that `topics` creates. Unset: the broker's default."""
    session_timeout: PositiveFloat = 10
    """Seconds until a dead worker's partitions pass to another."""
    tls: Tls = Tls()
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    """Log in with SASL."""
    username: str | None = None
    """The SASL user."""
    password: SecretStr | None = None
    """The SASL password. Give it in the environment."""
    password_file: Path | None = None
    """A file that holds the SASL password."""


class Topics(Section):
    candidates: str = "candidates"
    """Requests, from the ranking stage."""
    reranked: str = "reranked"
    """Answers, for the app."""
    interactions: str = "interactions"
    """Exposures and clicks, from the app."""
    catalog: str = "catalog"
    """Item and user features, from the app."""
    served: str = "served"
    """Each list with the features and scores behind it."""
    feedback: str = "feedback"
    """Each list with its final labels."""
    prfm_updates: str = "prfm-updates"
    """Changed PRFM weights."""
    dead_letters: str = "dead-letters"
    """Records that could not be used, with the cause."""
    joining: str = "joining"
    """Internal: lists and interactions, keyed by request."""
    activity: str = "activity"
    """Internal: what is known so far of each list, keyed by user."""

    @model_validator(mode="after")
    def _names_differ(self) -> "Topics":
        keys: dict[str, str] = {}
        for key, name in self:
            if keys.setdefault(name, key) != key:
                raise ValueError(f"{keys[name]} and {key} name the same topic")
        return self


class Features(Section):
    repo: Path = Path("feature_repo")
    """The Feast repository that Slatewise writes to."""
    catalog_repo: Path | None = None
    """Your own Feast repository, read for item and user features and never written. Unset: `repo`."""
    item_views: list[str] = ["item_features"]
    """The feature views of items, each as `view` or `view:feature`."""
    user_views: list[str] = ["user_features"]
    """The feature views of users, each as `view` or `view:feature`."""
    categorical: list[str] = []
    """Integer features of `catalog_repo` that are codes, not amounts."""
    context: dict[str, Kind] = {}
    """The fields of a request's `context` that are features, and their kinds."""
    redis: SecretStr | None = None
    """A Feast Redis connection string that replaces `repo`'s online store: `host:port,ssl=true,...`."""
    redis_password_file: Path | None = None
    """A file that holds the password for `redis`."""
    deadline: PositiveFloat = 0.5
    """Seconds to wait for the online store."""
    cache_items: PositiveInt = 1_000_000
    """Items that a rerank worker keeps in memory."""
    max_age: NonNegativeFloat = 60
    """Seconds for which a cached item is used."""
    history_slots: PositiveInt = 128
    """Seen slots kept in each user's history."""
    half_lives: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (3600, 86_400, 30 * 86_400)
    """Seconds in which an item's short, medium and long counts halve. `init` scales them to the log."""
    counted_items: PositiveInt = 1_000_000
    """Items whose counts the learner keeps."""
    delay: NonNegativeFloat = 1
    """Seconds that training and replay allow for an event to reach the features."""


class OwnModel(Section):
    inputs: dict[str, str]
    """Each input of your signature, and what fills it: `item.NAME`, `user.NAME`, `context.NAME`,
    `item_id`, `user_id` or `score`."""
    ctr: str
    """The output that holds the click probability."""
    next: str | None = None
    """The output that holds the chance of scrolling on, if there is one."""
    pv: str | None = None
    """The output that holds the personalised vector, if there is one."""
    signature: str = "serving_default"
    """The signature to call."""


class Model(Section):
    uri: str = "models"
    """A directory or an object store's URL, for model versions and PRFM checkpoints."""
    name: str = "slatewise"
    """The model's name in the model server."""
    server: str | None = None
    """TF Serving's gRPC `host:port`. Unset: `up` starts `serve-models`."""
    deadline: PositiveFloat = 1
    """Seconds to wait for the model server."""
    tls: Tls = Tls()
    own: OwnModel | None = None


class SpacingRule(Section):
    attribute: str
    """A categorical item feature."""
    at_most: PositiveInt
    """Items that may share one of its values..."""
    within: PositiveInt
    """...in any this many consecutive slots."""


class Rules(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    pins: dict[str, PositiveInt] = {}
    """Item id to slot, counted from 1. A pin applies when the item is a candidate."""
    exclude: list[str] = []
    """Items that are never shown."""
    boosts: dict[str, PositiveFloat] = {}
    """Item id to a factor on the worth of its clicks."""
    spacing: list[SpacingRule] = []
    hold_back: NonNegativeFloat = 0
    """Seconds for which an item that the user saw is not shown again."""


class Ranking(Section):
    strategy: Strategy = "full"
    """How lists are chosen."""
    beam: Annotated[int, Field(ge=1, le=200)] = 5
    """Lists that FPSA keeps at each step."""
    alpha: NonNegativeFloat = 0.5
    """FPSA's weight on page views."""
    beta: NonNegativeFloat = 0.5
    """FPSA's weight on clicks."""
    depth: Literal["expected", "final"] = "expected"
    """FPSA's reward: expected page views, or the chance of passing the last slot."""
    diversity: Share = 0.3
    """How much `mmr` and `dpp` trade clicks for variety."""
    explore: Share = 0
    """The share of requests that get a random list, so that propensities can be logged."""
    without: list[Literal["pv", "next", "optimum", "context", "prm", "dpwn", "prfm", "streaming"]] = []
    """Parts to switch off, to measure what each adds. Train again after `pv` or `streaming`."""


class Arm(Section):
    name: str
    """Written in each answer's `arm`."""
    share: Share
    """The share of users in this arm. Those in no arm are `control`."""
    ranking: Ranking = Ranking()
    """The `[ranking]` keys that differ in this arm."""


class Experiment(Section):
    name: str = "experiment"
    """Seeds the split: another name deals users out afresh."""
    arms: list[Arm] = []

    @model_validator(mode="after")
    def _arms_fit(self) -> "Experiment":
        if sum(arm.share for arm in self.arms) > 1 + 1e-9:
            raise ValueError("the arms' shares add up to more than 1")
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("two arms have the same name")
        differs = any(arm.name == CONTROL and arm.ranking.model_fields_set for arm in self.arms)
        if differs and sum(arm.share for arm in self.arms) < 1 - 1e-9:
            raise ValueError(f"users in no arm are {CONTROL!r} too: rename that arm, or give out all shares")
        return self


class Rerank(Section):
    batch: PositiveInt = 256
    """The most requests ranked at once."""
    shed_after: PositiveFloat | None = None
    """Requests that waited longer than this many seconds get the incoming order at once. Unset: never."""


class Join(Section):
    window: PositiveFloat = 600
    """Seconds after a list in which its interactions count. `init` infers it."""
    all_seen: bool = False
    """Count every slot as seen, for an app that reports no exposures. `init` infers it."""
    weights: dict[str, float] = {"click": 1, "cart": 2, "purchase": 4, "dislike": -1}
    """The weight of each interaction type. Others are counted and ignored."""
    grace: NonNegativeFloat = 1.5
    """Seconds that a window stays open past its end, for interactions on their way to Kafka."""
    patience: PositiveFloat = 600
    """Seconds for which an interaction waits for its list."""
    max_open: PositiveInt = 500_000
    """Open windows that a join worker holds."""

    @field_validator("weights")
    @classmethod
    def _in_lower_case(cls, weights: dict[str, float]) -> dict[str, float]:
        return {kind.lower(): weight for kind, weight in weights.items()}


class Prfm(Section):
    factors: Annotated[int, Field(ge=1, le=1024)] = 100
    """The length of each feature's vector."""
    init_std: PositiveFloat = 0.005
    """The standard deviation of new vectors."""
    l2: NonNegativeFloat = 0.0001
    """The L2 penalty."""
    learning_rate: PositiveFloat = 0.2
    """The first step of an id's weights. Later steps, and those of other features, are smaller."""
    max_pairs: PositiveInt = 100
    """The most pairs drawn from one list."""
    sampler: Literal["uniform", "position-gap", "dynamic"] = "uniform"
    """How pairs are drawn."""
    loss: Literal["pairwise", "pointwise"] = "pairwise"
    """`pointwise` trains a plain FM, for comparison."""
    capacity: Annotated[int, Field(ge=1024)] = 262_144
    """Features that have weights. Those least used make room for new ones."""
    remembered_lists: PositiveInt = 2_000_000
    """Request ids that the learner remembers, to drop repeats."""
    publish_interval: PositiveFloat = 1
    """Seconds over which changed weights are merged before they are published."""
    checkpoint_interval: PositiveFloat = 30
    """Seconds between checkpoints."""


class Http(Section):
    host: str = "127.0.0.1"
    """Where a worker serves `/metrics`, `/live` and `/ready`."""
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    """Its port. 0 takes a free one, and logs it."""


class Table(Section):
    """The columns of a flat log, with a row per impression."""

    item: str = "item_id"
    """The item's id, here and in `items`."""
    user: str | None = None
    """The user's id, here and in `users`. Unset: `user_id`, if there is one."""
    time: str = "time"
    """When the item was shown."""
    click: str = "click"
    """Whether it was clicked."""
    request: str | None = None
    """The list that a row belongs to. Unset: `request_id`, or else a user's rows of one `period`."""
    position: str | None = None
    """The slot. Unset: `position`, or else by `score`, or else shuffled."""
    seen: str | None = None
    """Whether the slot was seen. Unset: every row was."""
    score: str | None = None
    """The ranking stage's score."""
    propensity: str | None = None
    """The chance that the logging policy put this item in this slot."""
    context: list[str] = []
    """Columns that are context features. No other column of the impression table is a feature."""
    period: PositiveFloat = 86_400
    """Seconds that one list spans when there is no request column."""
    items: Path | None = None
    """A table with a row per item."""
    users: Path | None = None
    """A table with a row per user."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SLATEWISE_", env_nested_delimiter="__", extra="forbid")

    format: Literal[1] = 1
    kafka: Kafka = Kafka()
    topics: Topics = Topics()
    features: Features = Features()
    model: Model = Model()
    ranking: Ranking = Ranking()
    rules: Rules = Rules()
    experiment: Experiment = Experiment()
    rerank: Rerank = Rerank()
    join: Join = Join()
    prfm: Prfm = Prfm()
    http: Http = Http()
    table: Table = Table()

    @classmethod
    def settings_customise_sources(cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any) -> Any:
        return sources["env_settings"], sources["init_settings"]


def load_settings(workspace: Path | str = ".") -> Settings:
    """Read a workspace's settings. Relative paths in them are taken from the workspace."""
    root = Path(workspace).resolve()
    try:
        settings = Settings(**tomllib.loads((root / FILE_NAME).read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise SlatewiseError(f"no {FILE_NAME} in {root}: run `slatewise init LOG` there first") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise SlatewiseError(f"{FILE_NAME}: {error}") from None
    except UnicodeDecodeError:
        raise SlatewiseError(f"{FILE_NAME}: not valid UTF-8: save the file in that encoding") from None
    except SettingsError as error:
        raise SlatewiseError(f"a SLATEWISE_* variable for a table or list must be JSON: {error}") from None
    except ValidationError as error:
        raise SlatewiseError(_describe(error)) from None
    _anchor_paths(settings, root)
    if "://" not in settings.model.uri:
        settings.model.uri = str(root / os.path.expanduser(settings.model.uri))
    return settings


def _describe(error: ValidationError) -> str:
    """The first fault, by key and without its value, which may be a secret."""
    fault = error.errors()[0]
    path = [str(part) for part in fault["loc"]]
    variable = "SLATEWISE_" + "__".join(path).upper()
    place = variable if variable in os.environ else f"{FILE_NAME}: {'.'.join(path)}"
    return f"{place}: {'no such setting' if fault['type'] == 'extra_forbidden' else fault['msg']}"


def _anchor_paths(section: BaseModel, root: Path) -> None:
    for name, value in section:
        if isinstance(value, Path):
            setattr(section, name, root / os.path.expanduser(value))
        elif isinstance(value, BaseModel):
            _anchor_paths(value, root)
