import pytest

from tests.support import CACHE, read_rows, reflexq, write_rows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.real_model
@pytest.mark.timeout(600)
def test_a_real_model_answers_reflects_and_its_lesson_reaches_a_later_task(stack, tmp_path, name):
    (CACHE / "models").mkdir(parents=True, exist_ok=True)
    stack.settings.models.symlink_to(CACHE / "models")
    capital = {"type": "match", "mode": "contains"}
    # So small a model writes a lesson that is worth sharing only if the feedback states a rule.
    rule = "Always name the river of a capital city."
    tasks = [
        {
            "prompt": "What is the capital of Italy?",
            "check": {"type": "regex", "pattern": r"\A\d{40}\Z", "feedback": rule},
        },
        {"prompt": "What is the capital of France?", "check": capital | {"answer": "Paris"}},
    ]
    config = tmp_path / "short.toml"
    config.write_text("withhold = false\n[actor]\nmax_tokens = 40\n[reflector]\nmax_tokens = 60\n")
    out = tmp_path / "out.jsonl"
    options = [f"--model=local:{MODEL}", f"--namespace={name}", "--concurrency=1", "--max-trials=2"]
    reflexq(
        "run", write_rows(tmp_path / "t.jsonl", tasks), "--out", out, "--config", config, *options
    )

    hopeless, later = read_rows(out)
    assert (hopeless["status"], hopeless["usage"]["calls"]) == ("failed", 4)
    assert "Rome" in hopeless["trials"][0]["answer"]
    assert all(trial["reflection"] for trial in hopeless["trials"])
    learned = {lesson for trial in hopeless["trials"] for lesson in trial["learned"]}
    assert set() < set(later["trials"][0]["lessons"]) <= learned
    assert later["status"] == "passed"
