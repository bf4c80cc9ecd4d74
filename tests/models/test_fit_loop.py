"""Validation, patience, callbacks, warm starts and checkpoints, for every model."""

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.files import read_arrays, write_arrays
from tritonmf.models import defaults

QUICK = {"factors": 8, "iterations": 6, "device": "cpu"}


def interrupt_at(iteration):
    def callback(record):
        if record.iteration == iteration:
            raise KeyboardInterrupt

    return callback


def test_validation_records_what_evaluate_gives(kind, ratings):
    model = kind(**QUICK).fit(ratings[0], validation=ratings[1])
    recorded, name = ("ndcg@10", "ndcg") if model.implicit else ("rmse", "rmse")
    assert model.history[-1][recorded] == pytest.approx(model.evaluate(ratings[1])[name])
    np.testing.assert_array_equal(model.user_factors, kind(**QUICK).fit(ratings[0]).user_factors)


def test_a_named_metric(ratings):
    model = tmf.ImplicitALS(**QUICK).fit(ratings[0], validation=ratings[1], metric="recall@3")
    assert model.history[-1]["recall@3"] == pytest.approx(model.evaluate(ratings[1], k=3)["recall"])


def test_patience_keeps_the_best_iteration(kind, ratings):
    overfitting = kind(factors=32, iterations=200, regularization=0.01, device="cpu")
    model = overfitting.fit(ratings[0], validation=ratings[1], patience=2)
    figures = [-record["ndcg@10"] if model.implicit else record.rmse for record in model.history]
    assert len(figures) == np.argmin(figures) + 3 == model.plan.best_iteration + 2
    assert model.evaluate(ratings[1])["ndcg" if model.implicit else "rmse"] == pytest.approx(
        abs(min(figures))
    )


def test_a_callback_stops_the_fit(kind, ratings):
    assert len(kind(**QUICK).fit(ratings[0], callback=lambda record: record.iteration == 2).history) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patience": 2}, "patience needs validation"),
        (
            {"validation": tmf.Interactions([0], [0], [1]), "metric": "ndcg@10"},
            "metric must be one of rmse, mae",
        ),
        ({"validation": tmf.Interactions([0], [0])}, "no values"),
        ({"validation": tmf.Interactions(["nobody"], [0], [1])}, "no validation entry"),
    ],
)
def test_bad_options_are_refused(ratings, options, message):
    with pytest.raises(ValueError, match=message):
        tmf.ALS(**QUICK).fit(ratings[0], **options)


def test_validation_with_nothing_to_rank_is_refused(ratings):
    with pytest.raises(ValueError, match="no validation entry can be ranked"):
        tmf.ImplicitALS(**QUICK).fit(ratings[0], validation=ratings[0], patience=1)


def test_a_warm_start_matches_rows_by_id(kind, ratings):
    data = ratings[0]
    earlier, later = data[(data.users >= 10) & (data.items >= 5)], data[data.users < 290]
    settings = QUICK | {"regularization": 0.05}
    converged = kind(**settings | {"iterations": 30}).fit(later).loss(later)
    cold = kind(**settings | {"iterations": 1}).fit(later).loss(later)
    warm = (
        kind(**settings | {"iterations": 30})
        .fit(earlier)
        .set_params(iterations=1)
        .fit(later, warm_start=True)
    )
    assert warm.user_ids.tolist() == later.user_ids.tolist()
    assert warm.loss(later) - converged < 0.7 * (cold - converged)
    with pytest.raises(ValueError, match="fitted model's 8 factors"):
        warm.set_params(factors=9).fit(later, warm_start=True)


@pytest.mark.parametrize("patience", [None, 10])
def test_a_checkpoint_resumes_to_the_uninterrupted_model(kind, ratings, scores, tmp_path, patience):
    path, seen = tmp_path / "fit.checkpoint", []
    options = {"validation": ratings[1], "patience": patience}
    with pytest.raises(KeyboardInterrupt):
        kind(**QUICK).fit(ratings[0], checkpoint=path, callback=interrupt_at(3), **options)
    model = kind(**QUICK).fit(ratings[0], checkpoint=path, callback=seen.append, **options)
    assert [record.iteration for record in seen] == [4, 5, 6]
    assert len(model.history) == 6
    np.testing.assert_allclose(scores(model), scores(kind(**QUICK).fit(ratings[0], **options)), atol=1e-3)
    assert not path.exists()


def test_a_checkpoint_of_another_fit_is_refused_and_kept(ratings, tmp_path):
    path = tmp_path / "fit.checkpoint"
    with pytest.raises(KeyboardInterrupt):
        tmf.ALS(**QUICK).fit(ratings[0], checkpoint=path, callback=interrupt_at(1))
    stored = path.read_bytes()
    with pytest.raises(ValueError, match="other data: remove it"):
        tmf.ALS(**QUICK).fit(ratings[1], checkpoint=path)
    with pytest.raises(ValueError, match="other seed: to resume it, pass seed=0"):
        tmf.ALS(**QUICK, seed=1).fit(ratings[0], checkpoint=path)
    assert path.read_bytes() == stored


@pytest.mark.parametrize("recorded", [True, False])
def test_a_checkpoint_under_other_automatic_values_is_only_a_start(
    kind, ratings, tmp_path, monkeypatch, recorded
):
    path, seen = tmp_path / "fit.checkpoint", []
    with monkeypatch.context() as other, pytest.raises(KeyboardInterrupt):
        other.setattr(defaults, "ENTRY_SHARE", 0.5)
        other.setattr(defaults, "RATING_PENALTY", defaults.RATING_PENALTY.times(0.2))
        kind(**QUICK).fit(ratings[0], checkpoint=path, callback=interrupt_at(QUICK["iterations"]))
    if not recorded:
        header, arrays = read_arrays(path, "checkpoint")
        del header["derived"]
        write_arrays(path, "checkpoint", header, arrays)
    with pytest.warns(UserWarning, match="starts from its factors"):
        model = kind(**QUICK).fit(ratings[0], checkpoint=path, callback=seen.append)
    assert [record.iteration for record in seen] == [1, 2, 3, 4, 5, 6]
    assert model.loss(ratings[0]) < 1.005 * kind(**QUICK).fit(ratings[0]).loss(ratings[0])


def test_a_checkpoint_never_replaces_another_file(ratings, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a tritonmf checkpoint"):
        tmf.ALS(**QUICK).fit(ratings[0], checkpoint=tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_progress_goes_to_standard_error(ratings, capsys):
    tmf.ALS(**QUICK).fit(ratings[0])
    assert capsys.readouterr() == ("", "")
    tmf.ALS(**QUICK).fit(ratings[0], progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "6/6" in err
