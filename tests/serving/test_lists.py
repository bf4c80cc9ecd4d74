"""Predictions, lists and neighbours, against dense scores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tritonmf as tmf
from tritonmf.serving import lists, pieces


def listed(result):
    """Each query's items, in order."""
    found = {}
    for query, item, _ in result:
        found.setdefault(query, []).append(item)
    return found


def best(queries, items, scores, allowed, k):
    order = np.argsort(-scores, kind="stable")
    found = {
        query: items[row[mask[row]][:k]].tolist()
        for query, row, mask in zip(queries, order, allowed, strict=True)
    }
    return {query: items for query, items in found.items() if items}


def test_every_device_lists_the_best_unseen_items(build, data, implicit, device, dense, matrix):
    model = build(data, implicit, device)
    result = model.recommend(k=5)
    assert listed(result) == best(
        model.user_ids, model.item_ids, dense(model), np.isnan(matrix(model, data)), 5
    )
    np.testing.assert_array_equal(result.scores, model.predict(result.queries, result.items, clip=False))
    assert list(model.recommend(30, k=5)) == list(result)[15:20]
    assert list(result) == list(build(data, implicit).recommend(k=5))


@pytest.mark.parametrize("k", [1, 39, 10**12])
@pytest.mark.parametrize("exclude_seen", [True, False])
def test_lists_are_never_padded(model, data, dense, matrix, k, exclude_seen, monkeypatch):
    monkeypatch.setattr(lists, "MOST_QUERIES", 1)
    allowed = np.isnan(matrix(model, data)) | (not exclude_seen)
    expected = best(model.user_ids, model.item_ids, dense(model), allowed, k)
    assert listed(model.recommend(k=k, exclude_seen=exclude_seen)) == expected


def test_everyone_is_ranked_in_one_call_on_views(build, implicit, monkeypatch):
    users = np.arange(lists.MOST_QUERIES + 1)
    model, calls = build(tmf.Interactions(users, users % 50 + 100, np.ones(len(users))), implicit), []
    shelf, k = model._current.scorer.items, pieces.LONG // len(users) + 1
    expected = model.recommend(users[::-1], k=k)
    top_k = shelf.top_k
    monkeypatch.setattr(shelf, "top_k", lambda *given: calls.append(given) or top_k(*given))
    found = model.recommend(k=k)
    ((vectors, _, excluded),) = calls
    assert np.shares_memory(vectors, model.user_factors)
    assert np.shares_memory(excluded.items, model._fitted.events.items)
    for name in ("queries", "items", "scores"):
        np.testing.assert_array_equal(
            getattr(found, name).reshape(-1, k), getattr(expected, name).reshape(-1, k)[::-1]
        )


def test_exported_vectors_are_the_callers_own(model):
    for vectors in (model.user_vectors()[1], model.user_vectors(0)[1], model.item_vectors()[1]):
        vectors.fill(0)
    assert model.user_factors.all() and model.item_factors.all()


def test_a_user_who_has_seen_nearly_everything(build, implicit):
    model = build(tmf.Interactions([0] * 17 + [1] * 20, [*range(17), *range(20)], np.ones(37)), implicit)
    assert sorted(model.recommend(0).items) == [17, 18, 19]
    assert len(model.recommend(1)) == len(model.recommend([])) == 0


def test_users_come_back_in_the_order_asked_in_any_container(model):
    expected = [row for user in (50, 0, 50) for row in model.recommend(user, k=2)]
    for users in (
        [50, 0, 50],
        ("50", "0", "50"),
        np.array([50, 0, 50]),
        pd.Series([50, 0, 50], [7, 8, 9]),
        iter([50, 0, 50]),
    ):
        assert list(model.recommend(users, k=2)) == expected
    for user in ("50", np.int32(50), np.array(50), 50.0, {50}):
        assert list(model.recommend(user, k=2)) == expected[:2]
    assert model.recommend(50, k=2).to_pandas().columns.tolist() == ["user", "item", "score"]


@pytest.mark.parametrize("own_candidates", [False, True])
@pytest.mark.parametrize("own_exclusions", [False, True])
def test_filters_apply_first_and_exclusion_wins(
    model, data, dense, matrix, own_candidates, own_exclusions, monkeypatch
):
    monkeypatch.setattr(lists, "MOST_QUERIES", 7)
    random = np.random.default_rng(2)

    def chosen(share, own):
        mask = random.random(data.shape if own else data.shape[1]) < share
        if not own:
            return mask, model.item_ids[mask].tolist() * 2
        mask[3] = False
        users, items = np.tile(mask.nonzero(), 2)
        return mask, pd.DataFrame({"user": model.user_ids[users], "item": model.item_ids[items]})

    (offered, candidates), (banned, exclude) = chosen(0.4, own_candidates), chosen(0.3, own_exclusions)
    allowed = np.isnan(matrix(model, data)) & offered & ~banned
    result = model.recommend(model.user_ids[::-1], k=6, candidates=candidates, exclude=exclude)
    assert listed(result) == best(model.user_ids, model.item_ids, dense(model), allowed, 6)


def test_the_forms_of_a_filter(model, tmp_path):
    top = model.recommend(0, k=3).items.tolist()
    (path := tmp_path / "banned.csv").write_text(f"user,item\n0,{top[0]}\n10,{top[1]}\n0,gone\n")
    for exclude in (top[0], {top[0], "gone"}, [(0, top[0]), (10, top[1])], path, str(path)):
        assert model.recommend(0, k=2, exclude=exclude).items.tolist() == top[1:]
    assert len(model.recommend(0, candidates=[])) == 0
    with pytest.raises(KeyError, match="gone"):
        model.recommend(0, candidates=[top[0], "gone"])
    assert model.recommend(0, candidates=[top[0], "gone"], unknown="skip").items.tolist() == top[:1]


@pytest.mark.parametrize("user", [-1, 240, 2**70, "ana", "010", 1.5])
def test_an_unknown_id_is_named(model, user):
    for call in (
        model.recommend,
        model.similar_users,
        model.user_vectors,
        lambda users: model.predict(users, "i00"),
    ):
        for users in (user, [0, user]):
            with pytest.raises(KeyError, match=f"user '?{user}"):
                call(users)
    assert list(model.recommend([user, 0], unknown="skip")) == list(model.recommend(0))


def test_unknown_users_get_the_baseline(model, data, implicit, matrix):
    shares = (matrix(model, data) > 0).mean(axis=0)
    scores = shares if implicit else model.global_mean + model.item_biases
    result = model.recommend(
        ["new", 0, "other"], k=4, exclude=[("other", model.item_ids[scores.argmax()])], unknown="baseline"
    )
    order = model.item_ids[np.argsort(-scores, kind="stable")].tolist()
    assert listed(result) == {
        "new": order[:4],
        "0": model.recommend(0, k=4).items.tolist(),
        "other": order[1:5],
    }
    np.testing.assert_allclose(result.scores[:4], np.sort(scores)[:-5:-1], rtol=1e-6)
    predicted = model.predict(["new", 0, "new"], ["i03", "new", "new"], unknown="baseline")
    np.testing.assert_allclose(
        predicted, [scores[3], model.global_mean + model.user_biases[0], model.global_mean], rtol=1e-6
    )


def test_predictions(model, dense, implicit):
    users, items = np.repeat(model.user_ids, 40), np.tile(model.item_ids, 24)
    scores = dense(model).ravel()
    np.testing.assert_allclose(model.predict(users, items, clip=False), scores, atol=1e-6)
    np.testing.assert_allclose(
        model.predict(users, items), scores if implicit else scores.clip(0, 5), atol=1e-6
    )
    assert implicit or scores.max() > 5
    assert model.predict(0, model.item_ids).dtype == np.float32
    assert model.predict(0, "i01") == model.predict(0, model.item_ids)[1]
    assert model.predict([], []).shape == (0,)


def test_rows_without_entries_outrank_nothing():
    """Every real score is negative, below the empty item's zero."""
    entries = scipy.sparse.csr_array([[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]])
    x, y = np.array([[-1], [0], [-1], [-2]]), np.array([[1], [0], [2], [3]])
    model = tmf.ImplicitALS.from_factors(x, y, data=entries)
    assert listed(model.recommend([0, 1])) == {0: [2, 3], 1: [3, 0, 2]}
    assert model.recommend(1).scores.tolist() == [0, 0, 0]
    assert listed(model.similar_items([1, 2])) == {2: [0, 3]}
    assert model.item_vectors()[0].tolist() == [0, 2, 3]


def test_ties_go_to_the_earlier_item(device):
    model = tmf.ALS.from_factors(np.ones((9, 3)), np.full((70, 3), 0.1), device=device)
    for users in (0, None, 8):
        assert set(map(tuple, listed(model.recommend(users, k=3)).values())) == {(0, 1, 2)}


@pytest.mark.parametrize("side", ["item", "user"])
def test_neighbours_by_cosine(model, side):
    ids, vectors = getattr(model, f"{side}_ids"), getattr(model, f"{side}_factors").astype(float)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines, others = units @ units.T, ~np.eye(len(ids), dtype=bool)
    similar = getattr(model, f"similar_{side}s")
    assert listed(similar(ids, k=100)) == best(ids, ids, cosines, others, 100)
    np.testing.assert_allclose(similar(ids[3], k=4).scores, np.sort(cosines[3])[-2:-6:-1], atol=1e-6)
    allowed = others & np.isin(np.arange(len(ids)), [0, 1, 3, 4])
    assert listed(similar(ids, k=2, candidates=ids[:5], exclude=ids[2])) == best(
        ids, ids, cosines, allowed, 2
    )


def test_exported_vectors_rank_as_recommend_does(model):
    (users, x), (items, y) = model.user_vectors([30, 0]), model.item_vectors()
    expected = best(users, items, x @ y.T, np.ones((2, 40), bool), 40)
    assert listed(model.recommend([30, 0], k=40, exclude_seen=False)) == expected


def test_threads_share_a_model_while_it_is_updated(build, data):
    expected, model = list(build(data).recommend(0)), build(data)

    def work(number):
        if number % 4 == 0:
            model.update(tmf.Interactions([1000 + number], ["i01"], [4]))
        return list(model.recommend([0] * (1 + number)))[-10:]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [expected] * 40
    assert len(model.user_ids) == 34


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda model: model.recommend(0, k=0), ValueError, "k must"),
        (lambda model: model.recommend(0, k=2.5), TypeError, "k must"),
        (lambda model: model.recommend(0, k=True), TypeError, "k must"),
        (lambda model: model.recommend(0, exclude_seen="no"), TypeError, "exclude_seen"),
        (lambda model: model.recommend(0, unknown="ignore"), ValueError, "unknown must"),
        (lambda model: model.recommend(np.zeros((2, 2), int)), TypeError, "flat list"),
        (lambda model: model.predict([0, 10], ["i00"]), ValueError, "as many"),
        (lambda model: model.predict(0, "i00", unknown="skip"), ValueError, "unknown must"),
        (lambda model: model.explain([0, 10], "i00"), TypeError, "one user"),
        (lambda model: model.user_factors.fill(0), ValueError, "read-only"),
    ],
)
def test_bad_arguments(build, data, call, error, words):
    with pytest.raises(error, match=words):
        call(build(data))


def test_before_a_fit():
    assert not hasattr(tmf.ALS(), "user_factors")
    with pytest.raises(ValueError, match="ALS is not fitted"):
        tmf.ALS().recommend(0)
