import numpy as np
import pytest

from metier import Careers, MetierError
from metier.careers.config import TuckerConfig
from metier.careers.graph import Graph
from metier.reports.careers import write_careers_report

torch = pytest.importorskip("torch")
SMALL_SETTINGS = {"entity_size": 24, "epochs": 40, "device": "cpu"}


@pytest.mark.parametrize(
    "settings",
    [{"preset": "fast"}, {"preset": "article", "batch_size": 64}],
)
def test_tucker_learns_which_occupations_are_related(taxonomy, pairs, settings):
    evaluation = Careers.train(taxonomy, split=pairs, **SMALL_SETTINGS, **settings).evaluate(
        split="validation"
    )
    assert evaluation.curve[-1].loss < evaluation.curve[0].loss
    # Chance is 0.07.
    assert evaluation.links["TuckER alone"].mrr.value > 0.15
    assert evaluation.links["TuckER alone"].mrr.value == pytest.approx(
        max(epoch.validation_mrr for epoch in evaluation.curve)
    )
    assert evaluation.links["ranker"].mrr.value >= evaluation.links["ranker without TuckER"].mrr.value


def test_training_stops_early_and_the_report_draws_its_curves(taxonomy, tmp_path):
    trained = Careers.train(taxonomy, **SMALL_SETTINGS | {"epochs": 500, "patience": 2})
    curve = trained.model.curve
    assert len(curve) == max(curve, key=lambda epoch: epoch.validation_mrr).number + 2
    write_careers_report(trained.evaluate(), trained.basis, tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Training loss by epoch" in report
    assert "Validation MRR by epoch" in report


def test_an_invalid_device_is_named(taxonomy):
    with pytest.raises(MetierError, match=r'`device` must be .* got "abacus"'):
        Careers.train(taxonomy, device="abacus")


def test_reverse_relations_add_each_triple_from_tail_to_head(taxonomy):
    from metier.careers.tucker import QuerySet

    def list_triples(reverse_relations):
        config = TuckerConfig(compact=False, reverse_relations=reverse_relations)
        queries = QuerySet(Graph.from_taxonomy(taxonomy), config, torch.device("cpu"))
        rows, tails = queries.answers.nonzero()
        return set(zip(queries.heads[rows], queries.relations[rows], tails, strict=True))

    forward = list_triples(reverse_relations=False)
    relation_count = len({relation for _, relation, _ in forward})
    reverse = {(tail, relation + relation_count, head) for head, relation, tail in forward}
    assert list_triples(reverse_relations=True) == forward | reverse


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_the_losses_equal_pytorchs_own_on_dense_targets(taxonomy, loss):
    from metier.careers.tucker import QuerySet, Tucker, compute_batch_loss

    settings = TuckerConfig(entity_size=8, loss=loss, compact=False)
    queries = QuerySet(Graph.from_taxonomy(taxonomy), settings, torch.device("cpu"))
    model = Tucker(queries.entity_count, len(queries.candidates), settings).eval()
    [batch] = queries.iter_batches(0, np.random.default_rng(0))
    logits = model(batch.heads, batch.group_sizes) @ model.entities.T
    answers = torch.tensor(queries.answers.toarray(), dtype=torch.float32)
    if loss == "softmax":
        probabilities = answers / answers.sum(1, keepdim=True)
        expected = torch.nn.CrossEntropyLoss(label_smoothing=0.1)(logits, probabilities)
    else:
        smoothed = 0.9 * answers + 0.1 / queries.entity_count
        expected = torch.nn.BCEWithLogitsLoss()(logits, smoothed) * queries.entity_count
    assert compute_batch_loss(model, batch, queries, settings).item() == pytest.approx(
        expected.item(), rel=1e-4
    )


def test_training_restores_the_global_random_state(taxonomy):
    state = torch.get_rng_state()
    Careers.train(taxonomy, epochs=1, entity_size=8)
    assert torch.equal(torch.get_rng_state(), state)


def test_progress_is_the_fraction_of_epochs_done(taxonomy):
    fractions = []
    Careers.train(taxonomy, epochs=2, entity_size=8, progress=lambda _, fraction: fractions.append(fraction))
    assert fractions == [0.5, 1]
