from torchopt.problems.tsp.eax.planning import Card, plan_for_card, plan_for_given

CARD = Card(tours=1000, turns=6)


def test_a_gpu_population_is_larger_and_descends_less_deeply():
    plan = plan_for_card(10_000, turns=14, cores=16, card=CARD)
    assert 3 * 14 * 16 < plan.chains <= CARD.tours
    assert plan.effort < 0.1
    assert plan.share == 1 - 6 / 14


def test_once_the_card_is_full_more_time_deepens_the_starts_and_only_then_adds_more():
    plans = [plan_for_card(10_000, turns, 16, CARD) for turns in (20, 40, 100)]
    assert plans[0].chains == plans[1].chains == CARD.tours < plans[2].chains
    assert plans[0].effort < plans[1].effort < plans[2].effort > 0.999


def test_thousands_of_chains_take_shallow_descents():
    assert (plan_for_given(10_000, 128).effort, plan_for_given(10_000, 4096).effort) == (1, 0.01)
