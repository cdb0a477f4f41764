"""Generates text with distilgpt2. One compile serves the prompt and every length of the cache.

make models
pip install tokenizers
python examples/generate.py benchmarks/models/distilgpt2_cached.onnx "Once upon a time"
"""

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np

import ge

Arrays = dict[str, np.ndarray]

END_OF_TEXT = 50256
CONTEXT = 1024  # the model has an embedding for this many positions


def empty_cache(model: ge.Model) -> Arrays:
    """The keys and values of no tokens: their one dynamic dim is 0."""
    return {
        name: np.empty([dim if isinstance(dim, int) else 0 for dim in shape], dtype)
        for name, dtype, shape in model.inputs
        if name.startswith("past.")
    }


def generate(
    run: Callable[[Arrays], Arrays], cache: Arrays, prompt: list[int], count: int
) -> Iterator[int]:
    """Up to `count` tokens, each the likeliest. After the prompt, a run reads one token."""
    unread = prompt
    for _ in range(count):
        outputs = run({"input_ids": np.array([unread], np.int64), **cache})
        token = int(outputs["logits"][0, -1].argmax())
        yield token
        if token == END_OF_TEXT:
            return
        cache = {name: outputs[name.replace("past.", "present.")] for name in cache}
        unread = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with distilgpt2.")
    parser.add_argument("model", help="distilgpt2_cached.onnx, from benchmarks/make_models.py")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add (default: 40)")
    args = parser.parse_args()

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer.encode(args.prompt).ids or [END_OF_TEXT]
    if len(prompt) + args.tokens > CONTEXT:
        parser.error(f"the prompt and the new tokens must be at most {CONTEXT} together")
    with ge.compile(args.model) as model:
        start = time.perf_counter()
        tokens = [*generate(model.run, empty_cache(model), prompt, args.tokens)]
        seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"\n{len(tokens)} tokens, {len(tokens) / seconds:.1f} a second")


if __name__ == "__main__":
    main()
