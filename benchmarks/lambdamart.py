"""The peer: LightGBM's LambdaMART on item features, running click rates and the user's earlier clicks.

Its features are written apart from Slatewise's, and follow the log with the same one-second delay.
"""

from collections import Counter, defaultdict, deque

import lightgbm
import numpy as np

from slatewise.events.types import EXPOSURE, Candidates, Interaction, Item, User


class Features:
    def __init__(self, schema):
        self.numbers = [each.name for each in schema["item"] if each.kind == "numeric"]
        self.sets = [each.name for each in schema["item"] if each.is_text]
        self.user_fields = schema["user"]
        self.items, self.tokens, self.users, self.codes = {}, {}, {}, {}
        self.shown, self.clicks = Counter(), Counter()
        self.user_shown, self.user_clicks = defaultdict(list), defaultdict(list)
        self.clickers = defaultdict(set)

    def describe(self, event):
        if isinstance(event, User):
            self.users[event.user_id] = event.features
            return
        self.items[event.item_id] = [event.features.get(name, np.nan) for name in self.numbers]
        values = [event.features.get(name, []) for name in self.sets]
        self.tokens[event.item_id] = [value if isinstance(value, list) else [value] for value in values]

    def see(self, user, item_ids):
        self.shown.update([*item_ids, *[None] * len(item_ids)])
        self.user_shown[user] += item_ids

    def click(self, user, item_id):
        self.clicks.update([item_id, None])
        self.user_clicks[user].append(item_id)
        self.clickers[item_id].add(user)

    def rate(self, item_id):
        usual = (self.clicks[None] + 1) / (self.shown[None] + 5)
        return (self.clicks[item_id] + 10 * usual) / (self.shown[item_id] + 10)

    def rows(self, request):
        shown, clicked = self.user_shown[request.user_id], self.user_clicks[request.user_id]
        got, due, peers = Counter(), Counter(), Counter()
        for item_id in shown:
            for field, tokens in enumerate(self.tokens.get(item_id, [])):
                for token in tokens:
                    got[field, token] += item_id in clicked
                    due[field, token] += self.rate(item_id)
        for item_id in clicked:
            peers.update(self.clickers[item_id] - {request.user_id})
        blank = [np.nan] * len(self.numbers)
        liked = np.ma.masked_invalid([self.items.get(item_id, blank) for item_id in clicked] or [blank])
        liked, user = liked.mean(axis=0).filled(np.nan), self.users.get(request.user_id, {})
        about = [
            self.codes.setdefault(str(user.get(f.name)), len(self.codes))
            if f.is_text
            else user.get(f.name, np.nan)
            for f in self.user_fields
        ]
        rows = []
        for item_id in request.item_ids:
            numbers = np.array(self.items.get(item_id, blank), float)
            row = [
                self.rate(item_id),
                self.shown[item_id],
                self.clicks[item_id],
                len(shown),
                len(clicked),
                *about,
            ]
            row += [
                *numbers,
                *(numbers - liked),
                sum(peers[peer] for peer in self.clickers[item_id]) / (self.clicks[item_id] + 5),
            ]
            for field, tokens in enumerate(self.tokens.get(item_id, [[]] * len(self.sets))):
                lifts = [
                    (got[field, token] - due[field, token]) / (due[field, token] + 2) for token in tokens
                ]
                row += [sum(lifts), sum(got[field, token] for token in tokens) / (len(clicked) + 1)]
            rows.append(row)
        return np.array(rows, np.float32)


def baselines(log, schema, until, seeds):
    """For each request from `until` on: its order by item click rate, and by LambdaMART for each seed."""
    features, delayed, requests, rows, clicks = Features(schema), deque(), {}, {}, defaultdict(set)
    for event in log:
        while delayed and delayed[0].time <= event.time - 1:
            past = delayed.popleft()
            if isinstance(past, Candidates):
                features.see(past.user_id, past.item_ids)
            else:
                features.click(requests[past.request_id].user_id, past.item_ids[0])
        if isinstance(event, Item | User):
            features.describe(event)
        elif isinstance(event, Candidates):
            requests[event.request_id], rows[event.request_id] = event, features.rows(event)
            delayed.append(event)
        elif isinstance(event, Interaction) and event.type != EXPOSURE:
            delayed.append(event)
            if event.time < until:
                clicks[event.request_id].update(event.item_ids)

    def dataset(ids):
        labels = [item_id in clicks[id_] for id_ in ids for item_id in requests[id_].item_ids]
        return lightgbm.Dataset(
            np.vstack([rows[id_] for id_ in ids]), labels, group=[len(rows[id_]) for id_ in ids]
        )

    train = [id_ for id_, request in requests.items() if request.time < until and clicks[id_]]
    test = [id_ for id_, request in requests.items() if request.time >= until]
    x = np.vstack([rows[id_] for id_ in test])

    def orders(scores):
        parts = np.split(scores, np.cumsum([len(rows[id_]) for id_ in test])[:-1])
        return {
            id_: [requests[id_].item_ids[at] for at in np.argsort(-part, kind="stable")]
            for id_, part in zip(test, parts, strict=True)
        }

    ranked = []
    for seed in seeds:
        options = {"objective": "lambdarank", "metric": "ndcg", "eval_at": 10, "seed": seed, "verbose": -1}
        options |= {"num_leaves": 15, "learning_rate": 0.05, "feature_fraction": 0.7, "min_data_in_leaf": 100}
        valid = train[seed % 7 :: 7]
        stopping = [lightgbm.early_stopping(100, verbose=False)]
        model = lightgbm.train(
            options, dataset(sorted(set(train) - set(valid))), 1000, [dataset(valid)], callbacks=stopping
        )
        ranked.append(orders(model.predict(x)))
    return orders(x[:, 0]), ranked
