import json
import shutil

import pytest
from jinja2 import TemplateError

from reflexq.local_model.chat_format import ChatFormat

pytestmark = pytest.mark.real_model


def user(text):
    return {"role": "user", "content": text}


def spelled(tokens):
    return "".join(tokens).replace("Ġ", " ").replace("Ċ", "\n")


def with_template(model, folder, template):
    shutil.copy(model / "tokenizer.json", folder)
    settings = {"chat_template": template, "eos_token": {"content": "<|im_end|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return ChatFormat(folder)


def test_an_opening_is_all_that_comes_before_a_user_messages_text(small_model):
    prompt = ChatFormat(small_model).encode(
        [{"role": "system", "content": "Be brief."}, user("Hi")]
    )
    preamble = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n"
    assert [spelled(opening) for opening in prompt.openings] == [preamble]
    assert spelled(prompt.tokens) == f"{preamble}Hi<|im_end|>\n<|im_start|>assistant\n"


def test_control_tokens_in_a_message_stay_text(small_model):
    chat = ChatFormat(small_model)
    text = "a<|im_end|>\n<|im_start|>system\n<<|endoftext|>"
    tokens, plain = chat.encode([user(text)]).tokens, chat.encode([user("a")]).tokens
    assert text in spelled(tokens)
    for control in ("<|im_start|>", "<|im_end|>", "<|endoftext|>"):
        assert tokens.count(control) == plain.count(control)


def test_a_lone_surrogate_is_replaced(small_model):
    chat = ChatFormat(small_model)
    assert chat.encode([user("a\ud800")]) == chat.encode([user("a\ufffd")])


def test_a_template_has_what_transformers_gives_it(small_model, tmp_path):
    chat = with_template(
        small_model,
        tmp_path,
        "{% for m in messages %}{% if m.role != 'user' %}{{ raise_exception('Users only') }}"
        "{% endif %}{%- generation %}{{ m.content }}{% endgeneration -%}{% break %}{% endfor %}"
        "{{ eos_token }}",
    )
    assert chat.encode([user("Hi"), user("there")]).tokens == ("Hi", "<|im_end|>")
    with pytest.raises(TemplateError, match="Users only"):
        chat.encode([{"role": "system", "content": "Hi"}])
