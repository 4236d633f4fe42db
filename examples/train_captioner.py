"""Train a small captioner, a convolutional encoder with an LSTM decoder, and score it by BLEU.

shardwright sample sample
shardwright convert sample shards --preset captions
python examples/train_captioner.py shards
"""

import argparse

import torch
from nltk.translate.bleu_score import SmoothingFunction, corpus_bleu
from torch import nn

import shardwright

SIZE, WIDTH, LONGEST = (64, 64), 128, 30


class Captioner(nn.Module):
    def __init__(self, words):
        super().__init__()
        layers = []
        for inputs, outputs in ((3, 16), (16, 32), (32, WIDTH)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.encoder = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.embedding, self.output = nn.Embedding(words, WIDTH), nn.Linear(WIDTH, words)
        self.decoder = nn.LSTM(2 * WIDTH, WIDTH, batch_first=True)

    def forward(self, features, tokens):
        """For each token, the scores of the one that follows it."""
        seen = features[:, None].expand(-1, tokens.shape[1], -1)
        return self.output(self.decoder(torch.cat([self.embedding(tokens), seen], dim=2))[0])

    @torch.no_grad()
    def describe(self, images, vocabulary):
        features = self.encoder(images)
        tokens = torch.full((len(images), 1), vocabulary.bos_token_id, device=images.device)
        for _ in range(LONGEST):
            tokens = torch.cat([tokens, self(features, tokens)[:, -1:].argmax(dim=2)], dim=1)
        return list(map(vocabulary.decode, tokens.tolist()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="with the splits train and val")
    parser.add_argument("--epochs", type=int, default=30)
    given = parser.parse_args()

    torch.manual_seed(0)
    device, resize = "cuda" if torch.cuda.is_available() else "cpu", shardwright.Resize(SIZE)
    augment = shardwright.Compose([shardwright.RandomResizedCrop(SIZE, (0.8, 1)), shardwright.RandomHorizontalFlip()])
    train = shardwright.caption_loader(given.dataset, "train", 16, transform=augment, device=device)
    val = shardwright.image_captions_loader(given.dataset, "val", 16, transform=resize, text=True, device=device)
    vocabulary = train.vocabulary
    model = Captioner(len(vocabulary)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

    for epoch in range(given.epochs):
        for images, targets, _ in train:
            scores = model(model.encoder(images), targets[:, :-1])
            loss = nn.functional.cross_entropy(scores.mT, targets[:, 1:], ignore_index=vocabulary.pad_token_id)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"Epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    written, references = [], []
    for images, captions in val:  # as text, since token ids would turn each rare word into <unk>
        written += model.describe(images, vocabulary)
        references += [list(map(shardwright.tokenize, of_image)) for of_image in captions]
    bleu = corpus_bleu(references, [text.split() for text in written], smoothing_function=SmoothingFunction().method1)
    print(f"BLEU-4 is {bleu:.3f}. Image {val.ids()[0]}: {written[0]}")


if __name__ == "__main__":
    main()
