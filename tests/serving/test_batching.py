from dataclasses import replace

from reflexq.local_model.batching import MAX_BATCH_JOBS, Job, Sampling, next_batch
from reflexq.local_model.chat_format import Prompt
from reflexq.local_model.preambles import Preambles


def job(length, sampling=None, max_tokens=100):
    return Job(Prompt(("a",) * length, ()), max_tokens, sampling)


def lengths(waiting, usual_reply):
    return sorted(job.length for job in next_batch(waiting, usual_reply))


def test_prompts_share_a_batch_when_they_differ_by_less_than_a_reply():
    waiting = [job(50), job(300), job(80), job(65), job(10)]
    assert lengths(waiting, usual_reply=20) == [50, 65, 80]
    assert lengths(waiting, usual_reply=50) == [10, 50, 65, 80]


def test_the_oldest_job_is_never_passed_over_for_a_fuller_batch():
    assert lengths([job(500), job(20), job(20), job(20)], usual_reply=20) == [500]


def test_only_jobs_that_sample_alike_share_a_batch():
    warm = Sampling(0.7, 1.0, None)
    assert lengths([job(10, warm), job(11), job(12, warm)], usual_reply=20) == [10, 12]


def test_a_seeded_job_runs_alone():
    seeded = Sampling(0.7, 1.0, 5)
    assert lengths([job(10, seeded), job(11, seeded)], usual_reply=20) == [10]


def test_a_batch_is_bounded_in_jobs_and_in_tokens():
    assert len(next_batch([job(10) for _ in range(50)], 20)) == MAX_BATCH_JOBS
    assert lengths([job(3000) for _ in range(5)], usual_reply=20) == [3000, 3000]
    assert lengths([job(9000), job(9000)], usual_reply=20) == [9000]


def test_only_jobs_with_one_preamble_share_a_batch():
    other = replace(job(11), preamble=("a",))
    assert lengths([job(10), other, job(12)], usual_reply=20) == [10, 12]


def test_turns_that_prompts_share_are_cached_and_one_tasks_examples_are_not():
    system, turns = ("system",) * 20, ("turn",) * 20
    prompts = [Prompt((), (system, system + turns, (*system, *turns, n))) for n in "abcd"]
    preambles = Preambles()
    preambles.notice(prompts)
    assert {preambles.of(prompt) for prompt in prompts} == {system + turns}
