"""Imitates `prompt_logprobs` in vLLM's vllm/entrypoints/openai/completion/protocol.py.

The first position is null, and each other maps token ids to a log-probability and a rank, with
the prompt's own token first (vllm/logprobs.py). The probabilities are simulated.
"""

import math

from .language import token_id, tokenize

# The likeliest token's probability, by the type of the KV cache.
_CONFIDENCE = {"auto": 0.6, "fp8": 0.5}
_VOCABULARY = 150_000  # assumed


def _refusal(request, most):
    wanted = request.get("prompt_logprobs") or 0
    if request.get("stream") and (wanted > 0 or wanted == -1):
        return "`prompt_logprobs` are not available when `stream=True`."
    if wanted < -1:
        return "`prompt_logprobs` must be a positive value or -1."
    if request.get("stream_options") and not request.get("stream"):
        return "Stream options can only be defined when `stream=True`."
    if not request.get("prompt"):
        return "Either prompt or prompt_embeds must be provided and non-empty."
    if (count := _VOCABULARY if wanted == -1 else wanted) > most:
        return f"Requested prompt logprobs of {count}, which is greater than max allowed: {most}"
    return None


def answer(request, flags):
    if message := _refusal(request, flags.get("max-logprobs", 20)):
        return 400, {"error": {"message": message, "type": "BadRequestError", "code": 400}}
    wanted = request.get("prompt_logprobs")
    first = _CONFIDENCE[flags.get("kv-cache-dtype", "auto")]
    ids = map(token_id, tokenize(request["prompt"])[1:])
    positions = (_position(token, first, wanted) for token in ids)
    scored = None if wanted is None else [None, *positions]
    choice = {"index": 0, "text": " the", "finish_reason": "length", "prompt_logprobs": scored}
    return 200, {"object": "text_completion", "choices": [choice]}


def _position(token, first, count):
    shares = [first, *((1 - first) / 2**rank for rank in range(1, count))]
    return {
        str(token + rank): {"logprob": math.log(share), "rank": rank + 1, "decoded_token": ""}
        for rank, share in enumerate(shares)
    }
