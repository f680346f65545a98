"""The plain pipeline: the stock libraries used in the obvious way, one event at a time.

It calls the same SavedModel as Slatewise and a Keras DPWN of the same size, inside `tf.function`. It has no
streaming features, PRFM or extra proposals, and writes no `served` record, so it does less for each list.
"""

import json
import sys

import faust
import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from benchmarks.kernels import plain_beam
from slatewise.features import signals
from slatewise.features.store import Store
from slatewise.ranking.dpwn import USER_INPUTS
from slatewise.scoring.versions import Versions
from slatewise.settings import load_settings
from slatewise_models.networks import Dpwn


class Plain:
    def __init__(self, settings):
        self.feast, self.name = Store(settings.features).repository.feast, settings.model.name
        bundle = Versions(settings.model).load()
        self.encoding, self.width = bundle.encoding, bundle.weights["dpwn/forward_kernel"].shape[0]
        self.model = prediction_service_pb2_grpc.PredictionServiceStub(
            grpc.insecure_channel(settings.model.server)
        )
        self.dpwn = tf.function(Dpwn())

    def features(self, encoder, ids):
        layout = encoder.layout
        references = [f"{feature.view}:{feature.name}" for feature in layout.features]
        columns = self.feast.get_online_features(
            references, [{f"{layout.entity}_id": i} for i in ids]
        ).to_dict()
        rows = layout.blank(ids)
        for feature in layout.features:
            layout.put(rows, np.arange(len(ids)), feature, columns[feature.name])
        return encoder.scale(rows["values"]), encoder.codes(rows["tokens"])

    def rerank(self, request):
        item_values, item_codes = self.features(self.encoding.item, request["item_ids"])
        user_values, user_codes = self.features(self.encoding.user, [request["user_id"]])
        derived = np.zeros((len(item_values), len(signals.names(self.encoding.item.layout))), np.float32)
        derived[:, signals.SCORE] = request["scores"]
        inputs = {
            "item_values": np.hstack([item_values, derived])[None],
            "item_codes": item_codes[None],
            "user_values": np.pad(user_values, ((0, 0), (0, 1)), constant_values=1),
            "user_codes": np.pad(user_codes, ((0, 0), (0, len(self.encoding.context.layout.features)))),
        }
        call = predict_pb2.PredictRequest(
            inputs={name: tf.make_tensor_proto(a) for name, a in inputs.items()}
        )
        call.model_spec.name = self.name
        reply = {
            name: tf.make_ndarray(tensor)[0] for name, tensor in self.model.Predict(call, 5).outputs.items()
        }
        lists = np.array(
            plain_beam(reply["ctr"].tolist(), reply["next"].tolist(), request.get("list_size", 10))
        )
        slots = np.pad(reply["pv"], ((0, 0), (0, self.width - reply["pv"].shape[1])))[lists]
        user = user_values[:, :USER_INPUTS].repeat(len(lists), axis=0)
        logits = self.dpwn({"slots": slots, "user": user, "present": lists >= 0})
        best = lists[tf.sigmoid(logits[..., 0]).numpy().sum(axis=1).argmax()]
        return {"request_id": request["request_id"], "item_ids": [request["item_ids"][at] for at in best]}


def main():
    settings = load_settings(sys.argv[1])
    plain = Plain(settings)
    app = faust.App(
        "plain", broker=f"kafka://{settings.kafka.brokers}", web_enabled=False, topic_disable_leader=True
    )
    answers = app.topic(settings.topics.reranked, value_serializer="raw")

    @app.agent(app.topic(settings.topics.candidates, value_serializer="raw"))
    async def rerank(requests):
        async for request in requests:
            await answers.send(value=json.dumps(plain.rerank(json.loads(request))).encode())

    @app.task
    async def announce():
        print("the plain pipeline is ready", flush=True)

    faust.Worker(app, loglevel="error", redirect_stdouts=False).execute_from_commandline()


if __name__ == "__main__":
    main()
