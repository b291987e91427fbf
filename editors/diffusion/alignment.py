"""How the tokens of an edit's prompt correspond to those of the clip's caption."""

from collections.abc import Iterable
from dataclasses import dataclass
from string import punctuation
from typing import Any

import torch
from torch import Tensor


class Tokens:
    """A prompt's tokens, and the positions among them of each of its words."""

    def __init__(self, text: str, tokenizer: Any) -> None:
        self.text = text
        self.words = text.split()
        self.capacity: int = tokenizer.model_max_length
        self.ids: list[int] = tokenizer.encode(text, truncation=True)
        self.spans: list[range] = []
        start = 1
        for word in self.words:
            stop = start + len(tokenizer.encode(word, add_special_tokens=False))
            stop = min(stop, len(self.ids) - 1)
            self.spans.append(range(start, stop))
            start = stop

    def select(self, words: Iterable[str]) -> Tensor:
        """1 at the tokens of these words and 0 elsewhere, whatever their case and punctuation."""
        selected = torch.zeros(self.capacity)
        for wanted in words:
            found = [i for i, word in enumerate(self.words) if _bare(word) == _bare(wanted)]
            if not found:
                raise ValueError(f"'{wanted}' is not one of the words of '{self.text}'")
            selected[[token for index in found for token in self.spans[index]]] = 1
        return selected


@dataclass(frozen=True)
class Alignment:
    """The edit's cross-attention is `source @ borrowed + own * kept`."""

    borrowed: Tensor
    """(source tokens, target tokens)."""
    kept: Tensor
    """(target tokens,)."""


def refine(source: Tokens, target: Tokens) -> Alignment:
    """Tokens that both prompts have borrow their attention, and new ones keep their own."""
    borrowed = torch.eye(target.capacity)
    borrowed[:, : len(target.ids)] = 0
    for source_position, target_position in _common_subsequence(source.ids, target.ids):
        borrowed[source_position, target_position] = 1
    return Alignment(borrowed, kept=1 - borrowed.sum(dim=0))


def replace(source: Tokens, target: Tokens) -> Alignment:
    """Every word borrows from the word in its place. Prompts of unequal length are refined."""
    if len(source.words) != len(target.words):
        return refine(source, target)
    swapped = [i for i, word in enumerate(source.words) if word != target.words[i]]
    borrowed = torch.eye(target.capacity)
    if swapped:
        for index in range(swapped[-1] + 1):
            old, new = source.spans[index], target.spans[index]
            borrowed[:, new.start : new.stop] = 0
            block = borrowed[old.start : old.stop, new.start : new.stop]
            block += torch.eye(len(new)) if len(old) == len(new) else 1 / max(1, len(new))
        # After the last swap the authors pair equal positions, not equal words, and stop when
        # the source's positions run out.
        if (surplus := old.stop - new.stop) > 0:
            borrowed[:, -surplus:] = 0
    return Alignment(borrowed, kept=torch.zeros(target.capacity))


def _common_subsequence(source: list[int], target: list[int]) -> list[tuple[int, int]]:
    """Pairs of positions. With gaps free and mismatches not, this is the global alignment."""
    longest = [[0] * (len(target) + 1) for _ in range(len(source) + 1)]
    for i, old in enumerate(source):
        for j, new in enumerate(target):
            matched = longest[i][j] + (old == new)
            longest[i + 1][j + 1] = max(matched, longest[i + 1][j], longest[i][j + 1])
    pairs = []
    i, j = len(source), len(target)
    while i and j:
        if longest[i][j] == longest[i][j - 1]:
            j -= 1
        elif longest[i][j] == longest[i - 1][j]:
            i -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return pairs


def _bare(word: str) -> str:
    return word.strip(punctuation).lower()
