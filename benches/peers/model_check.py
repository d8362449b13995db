#!/usr/bin/env python3
"""Judges a trace of the `llama` example by the transformers library, which works in f32.

Usage: model_check.py CHECKPOINT TRACE
"""

import sys

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

# The example keeps its activations in bf16. These are the greatest and the mean error allowed in logits that
# span about 40.
GREATEST, MEAN = 1.0, 0.15

checkpoint, trace = sys.argv[1], load_file(sys.argv[2])
prompt, answer = trace["prompt"][None], trace["answer"]
model = AutoModelForCausalLM.from_pretrained(checkpoint).float()
theirs = model.generate(
    prompt,
    attention_mask=torch.ones_like(prompt),
    do_sample=False,
    max_new_tokens=len(answer),
    output_logits=True,
    return_dict_in_generate=True,
)
tokens = theirs.sequences[0, prompt.shape[1] :]
print(f"rocKE:        {answer.tolist()}\ntransformers: {tokens.tolist()}")
if not torch.equal(tokens, answer):
    sys.exit("the tokens differ")
errors = (torch.cat(theirs.logits) - trace["logits"]).abs()
print(
    f"logits: greatest error {errors.max():.3f} of {GREATEST}, mean {errors.mean():.3f} of {MEAN}"
)
if not (errors.max() <= GREATEST and errors.mean() <= MEAN):
    sys.exit("the logits differ by too much")
