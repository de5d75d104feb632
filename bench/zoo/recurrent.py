"""Recurrent models, with seeded weights."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor, nn

from zoo.export import Builder, Built, export
from zoo.samples import text_feed, waveform

TOKENIZER, VOCABULARY = "google-bert/bert-base-uncased", 30522


class Tagger(nn.Module):
    """Labels each token through two bidirectional LSTM layers."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 128)
        self.layers = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.labels = nn.Linear(512, 17)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.labels(self.layers(self.embedding(tokens))[0])


class Denoiser(nn.Module):
    """Gives a gain for each bin of a spectrogram through two GRU layers."""

    BINS = 161

    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Linear(self.BINS, 400)
        self.layers = nn.GRU(400, 400, num_layers=2, batch_first=True)
        self.leave = nn.Sequential(nn.Linear(400, 600), nn.ReLU(), nn.Linear(600, self.BINS), nn.Sigmoid())

    def forward(self, spectrogram: Tensor) -> Tensor:
        return self.leave(self.layers(self.enter(spectrogram))[0])


def seeded(model: nn.Module, name: str, inputs: list[Tensor], folder: Path) -> Built:
    axes = {port: {0: "batch", 1: "steps"} for port in (name, "logits")}
    feeds = [{name: each.contiguous().numpy()} for each in inputs]
    source = type(model).__name__
    return export(model, folder, feeds, source=source, exporter="torchscript", opset=17, axes=axes, weights="seeded")


def lstm_tagger(folder: Path) -> Built:
    tokens = [torch.from_numpy(text_feed(TOKENIZER, lengths)["input_ids"]) for lengths in ([128], [37, 20, 9])]
    return seeded(Tagger(), "tokens", tokens, folder)


def gru_denoiser(folder: Path) -> Built:
    def spectrogram(seconds: float) -> Tensor:
        size, sound = 2 * (Denoiser.BINS - 1), torch.from_numpy(waveform(seconds))
        bins = torch.stft(sound, size, size // 2, window=torch.hann_window(size), return_complex=True)
        return bins.abs().log1p().T[None]

    return seeded(Denoiser(), "spectrogram", [spectrogram(2.0), spectrogram(0.5)], folder)


MODELS: dict[str, Builder] = {"lstm_tagger": lstm_tagger, "gru_denoiser": gru_denoiser}
