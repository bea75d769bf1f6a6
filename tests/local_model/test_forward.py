import gc
from mmap import PAGESIZE

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM

from reflexq.local_model import kv_cache
from reflexq.local_model.convert import ARCHITECTURES
from reflexq.local_model.forward import BatchedModel
from reflexq.local_model.kv_cache import PrefixCache

pytestmark = pytest.mark.slow


def tiny(architecture, head_dim=8):
    config = AutoConfig.for_model(
        architecture,
        vocab_size=100,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=head_dim,
        sliding_window=12,
        initializer_range=0.3,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_conversations_read_together_and_in_parts_give_what_transformers_does(architecture):
    model, cache = tiny(architecture), PrefixCache()
    first, other = list(range(3, 43)), [9, 8, 7]
    branch = [*first[:20], 50, 51, 52]
    with torch.no_grad():
        exact = [model(torch.tensor([one])).logits[0, -1] for one in (first, branch, other)]

    batched = BatchedModel(model)
    one, three = cache.open(first, 40, []), cache.open(other, 3, [])
    batched.forward({one: first[:25], three: other[:2]})
    two = cache.open(branch, 23, [one, three])
    twin = cache.open(branch, 23, [one, three])
    assert two.tokens == first[:16]
    logits = batched.forward(
        {one: first[25:], two: branch[16:], three: other[2:], twin: branch[16:]}
    )
    torch.testing.assert_close(logits, torch.stack([*exact, exact[1]]), atol=1e-3, rtol=1e-3)


def resident_in_mappings():
    """Linux lists anonymous shared memory as /dev/zero."""
    mappings = psutil.Process().memory_maps()
    return sum(mapping.rss for mapping in mappings if mapping.path.startswith("/dev/zero"))


def test_short_replies_keep_no_more_memory_than_the_cache_allows_and_give_it_back(monkeypatch):
    monkeypatch.setattr(kv_cache, "MAX_CACHED_TOKENS", 64)
    layers, keys_and_values, heads, float32 = 4, 2, 2, 4
    width = PAGESIZE // float32 // 16  # So that 16 tokens fill a page, as in the default model.
    batched, cache = BatchedModel(tiny("llama", width)), PrefixCache()
    gc.collect()
    before = resident_in_mappings()
    for token in range(20, 60):
        prompt = [*range(3, 19), token]
        context = cache.open(prompt, len(prompt) + 512, [])
        batched.forward({context: prompt[len(context.tokens) :]})
        cache.keep(context)
    kept = resident_in_mappings() - before
    assert 0 < kept <= 64 * layers * keys_and_values * heads * width * float32
    del cache, context
    assert resident_in_mappings() == before


@given(st.lists(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 40)), min_size=1, max_size=4)))
def test_a_context_borrows_only_its_own_start_and_the_cache_stays_bounded(prompts):
    cache, written = PrefixCache(), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kv_cache, "MAX_CACHED_TOKENS", 150)
        for runs in prompts:
            prompt = [token for token, count in runs for _ in range(count)]
            context = cache.open(prompt, len(prompt), [])
            written[context.own] = prompt[len(context.tokens) :]
            assert written[context.own], "a token is left to read"
            context.extend(written[context.own])
            assert [t for block, n in context.pieces for t in written[block][:n]] == prompt
            cache.keep(context)
            assert cache.size <= 150


def test_a_block_that_the_cache_has_dropped_counts_against_whoever_still_borrows_it(monkeypatch):
    def ended(prompt):
        context = cache.open(prompt, len(prompt), [])
        context.extend(prompt)
        cache.keep(context)

    monkeypatch.setattr(kv_cache, "MAX_CACHED_TOKENS", 150)
    cache = PrefixCache()
    ended([1] * 96)
    running = [cache.open([1] * 8 + [last], 20, []) for last in (2, 3)]
    assert cache.size_beyond(running) == 2 * 12
    ended([4] * 96)
    assert cache.size_beyond(running) == 2 * 12 + 96
