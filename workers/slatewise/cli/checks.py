"""What `check` tries. Each check raises with what to change, or says what it found."""

from collections.abc import Callable, Iterator
from contextlib import closing

from slatewise.errors import SlatewiseError, Unavailable
from slatewise.events.types import Candidates
from slatewise.features.batch import NoFeatures, gather
from slatewise.features.store import ITEM_COUNTS, USER_HISTORY, Store, store_errors
from slatewise.learning.checkpoint import Checkpoints
from slatewise.ranking.ranker import scorer_for
from slatewise.scoring.client import ModelClient
from slatewise.scoring.own import input_types
from slatewise.scoring.versions import Versions
from slatewise.settings import Settings
from slatewise.streams.admin import check_kafka


def run_checks(settings: Settings) -> Iterator[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and its message."""
    checks: dict[str, Callable[[Settings], str]] = {
        "kafka": _kafka,
        "features": _features,
        "model version": check_version,
        "model server": _server,
        "prfm": _prfm,
    }
    for name, check in checks.items():
        try:
            yield name, True, check(settings)
        except (SlatewiseError, OSError) as error:
            yield name, False, str(error)


def _kafka(settings: Settings) -> str:
    if not settings.kafka.brokers:
        return "kafka.brokers is not set, so `up` starts an in-memory broker; `worker` needs it"
    if problems := check_kafka(settings):
        raise SlatewiseError("; ".join(problems))
    return f"{settings.kafka.brokers} has every topic"


def _features(settings: Settings) -> str:
    store = Store(settings.features)
    schema = store.schema(settings.model.own)
    catalog = [(store.catalog, each.view, each.name) for each in schema["item"] + schema["user"]]
    try:
        with store_errors():
            for repository, view, name in [
                *catalog,
                (store.repository, *ITEM_COUNTS),
                (store.repository, *USER_HISTORY),
            ]:
                if (kind := repository.key_type(view)) not in ("STRING", "INT32", "INT64"):
                    raise SlatewiseError(f"the key of {view} is {kind}; it must be a string or an integer")
                repository.read({view: [name]}, ["1"])
    except Unavailable as error:
        raise SlatewiseError(
            f"{error}. Check features.redis, or online_store in feature_store.yaml"
        ) from None
    texts = {each.name for each in schema["item"] if each.is_text}
    for rule in settings.rules.spacing:
        if rule.attribute not in texts:
            raise SlatewiseError(
                f"rules.spacing: {rule.attribute!r} is not one of the item's categorical features"
            )
    counts = ", ".join(f"{len(features)} {entity}" for entity, features in schema.items())
    return f"{counts} features, on {store.catalog.online.type}"


def check_version(settings: Settings) -> str:
    bundle, schema = Versions(settings.model).load(), Store(settings.features).schema(settings.model.own)
    have = {(entity, each.name, each.kind) for entity, features in schema.items() for each in features}
    need = {
        (entity, each.name, each.kind)
        for entity, features in bundle.manifest.features.items()
        for each in features
    }
    if lost := ", ".join(f"{entity}.{name} ({kind})" for entity, name, kind in sorted(need - have)):
        raise SlatewiseError(f"version {bundle.version} reads {lost}, now gone: restore that, or train again")
    unused = f"; train again to use {len(have - need)} new features" if have - need else ""
    return f"{bundle.version} is in service{unused}"


def _server(settings: Settings) -> str:
    model = settings.model
    if not (model.server or model.own):
        return "model.server is not set, so `up` starts `serve-models`; `worker` needs it"
    with closing(ModelClient(model)) as client:
        try:
            if model.own:
                input_types(model.own, client, Store(settings.features).schema(model.own))
            if Versions(model).pointer() is None:
                client.signature()
                return f"{model.server} serves {model.name}"
            bundle = Versions(model).load()
            request = Candidates(request_id="check", item_ids=["1", "2"], time=0)
            scorer_for(model, bundle, client).score(
                gather([request], NoFeatures(bundle.encoding), bundle.encoding)
            )
        except Unavailable as error:
            advice = f"it must serve {model.uri}/{model.name}, with its latest 2 versions"
            advice = "check model.name and [model.own]" if model.own else advice
            reachable = error.reason not in ("model_unavailable", "model_deadline")
            raise SlatewiseError(
                f"{error}; {advice if reachable else 'check model.server and [model.tls]'}"
            ) from None
    return f"{model.server} scores a request with {model.name}"


def _prfm(settings: Settings) -> str:
    if saved := Checkpoints(settings).load_weights():
        return f"checkpoint {saved[1].epoch}.{saved[1].step} holds {len(saved[0].table):,} features"
    return "no checkpoint yet, so it starts from nothing"
