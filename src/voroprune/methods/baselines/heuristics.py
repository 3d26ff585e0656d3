"""The learning-free baselines. Each gives a token a fixed worth, whatever else is removed."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune.core.collection import are_unit, row_norms
from voroprune.core.parallel import Workers
from voroprune.errors import InputError
from voroprune.io.tokens import STOPWORDS, frequency_of, stopword_ids
from voroprune.methods.base import Corpus, Settings, is_array
from voroprune.methods.scorer import Scorer


class FirstK(Scorer):
    """Keeps as many leading tokens in each document, or with `per_doc` the same share."""

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        return _earliness(document)


class Random(Scorer):
    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        seed = [self.settings.seed, xxh3_64_intdigest(document.ravel().data)]
        # Unlike Generator's, this stream is promised to stay the same, as profiles need.
        return np.random.RandomState(np.random.PCG64(seed)).random_sample(len(document))


class Idf(Scorer):
    """Removes the tokens that most documents have. Any IDF formula gives this order."""

    needs = ("token_ids",)

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        return {"frequencies": corpus.frequencies}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        table = learned["frequencies"]
        return is_array(table, (2, table.size // 2), np.int64) and bool((table[1] >= 0).all())

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        # Many tokens share a frequency. Position spreads their removal over all documents.
        frequencies = frequency_of(token_data[0], self.learned["frequencies"])
        return 1 / (1 + frequencies - _earliness(document))


class Stopwords(Scorer):
    """Removes stopwords, the last first. A smaller budget then takes other tokens from the end."""

    options: ClassVar = {"stopwords": None}
    needs = ("token_ids",)
    own_cut = 1.0

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        if corpus.vocabulary is None:
            raise InputError(
                "the method 'stopwords' needs the text of each token id; pass --vocabulary with "
                "the model's vocab.txt or tokenizer.json, or use 'voroprune encode'"
            )
        ids = stopword_ids(corpus.vocabulary, set(settings.options["stopwords"] or STOPWORDS))
        if not len(ids):
            raise InputError("no stopword is a token of the vocabulary; check both")
        return {"stopword_ids": ids}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        return is_array(learned["stopword_ids"], (learned["stopword_ids"].size,), np.int64)

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        return _earliness(document) + ~np.isin(token_data[0], self.learned["stopword_ids"])


class Attention(Scorer):
    """Removes the tokens that receive the least attention in the encoder's last layer."""

    needs = ("attention",)

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        if not (token_data[0] >= 0).all():
            raise InputError("'attention' has a negative or missing weight; give each at least 0")
        return token_data[0].astype(np.float64)


class Norm(Scorer):
    """Removes the shortest vectors."""

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        if corpus.is_unit and corpus.longest and are_unit(row_norms(corpus.sample.values)):
            raise InputError(
                "the method 'norm' needs vectors of different lengths, and these all have length "
                "1; save them before they are normalised, or choose another method"
            )
        return {}

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        return row_norms(document)


def _earliness(document: np.ndarray) -> np.ndarray:
    return 1 / np.arange(2, len(document) + 2)
