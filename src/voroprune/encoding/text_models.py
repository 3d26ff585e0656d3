"""Late-interaction models, through sentence-transformers or else through PyLate."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import util
from pathlib import Path
from typing import Any

from voroprune.errors import InputError, needing, one_line, require_whole

_RECEIVED = "attention_received"
_LIBRARIES = ("sentence_transformers.", "pylate.models.")

Tokens = dict[str, list[Any]]
"""Each of `vectors`, and perhaps `token_ids` and `attention`, maps to one tensor per text."""


class TextModel(ABC):
    """A model that turns texts into tensors. `Encoder` describes the options."""

    tokenizer: Any

    @staticmethod
    def load(
        name: str, length: int | None, query_length: int | None, attention: bool
    ) -> "TextModel":
        try:
            with needing("encoding", "sentence-transformers>=6.3"):
                from sentence_transformers import MultiVectorEncoder
        except InputError:
            # PyLate pins an older sentence-transformers, and an upgrade would break it.
            if util.find_spec("pylate") is None:
                raise
            return _Pylate(name, length, query_length, attention)
        return _SentenceTransformers(MultiVectorEncoder, name, length, query_length, attention)

    @abstractmethod
    def __call__(self, texts: list[str], as_queries: bool, batch_size: int) -> Tokens: ...


class _SentenceTransformers(TextModel):
    """A model loaded as a sentence-transformers `MultiVectorEncoder`."""

    def __init__(
        self,
        model_class: Any,
        name: str,
        length: int | None,
        query_length: int | None,
        attention: bool,
    ) -> None:
        with _loading(name):
            self._model = model_class(name)
        backbone, self._attention = self._model[0], attention
        self.tokenizer = backbone.tokenizer
        expansion = backbone.query_expansion
        _require_lengths(backbone.config, length, query_length if expansion else None)
        if length is not None:
            backbone.document_length = length
        if query_length is not None and expansion:
            backbone.query_length = None
            backbone.query_expansion = expansion | {"length": query_length}
        if attention:
            _record_attention(backbone)

    def __call__(self, texts: list[str], as_queries: bool, batch_size: int) -> Tokens:
        features = {"vectors": "token_embeddings"}
        if not self._pools("query" if as_queries else "document"):
            features["token_ids"] = "input_ids"
            features |= {"attention": _RECEIVED} if self._attention else {}
        elif self._attention:
            raise InputError(
                "the model pools its tokens, and a pooled vector has no attention; drop attention, "
                "or save the model without its pooling"
            )
        encode = self._model.encode_query if as_queries else self._model.encode_document
        outputs = encode(texts, batch_size=batch_size, output_value=None, show_progress_bar=False)
        return {
            name: [output[feature][output["attention_mask"].bool()] for output in outputs]
            for name, feature in features.items()
        }

    def _pools(self, task: str) -> bool:
        """Return whether the model merges tokens, so that its vectors no longer have token ids."""
        from sentence_transformers.multi_vector_encoder.modules import BaseTokenPooling

        return any(
            isinstance(part, BaseTokenPooling) and part.applies_to(task) for part in self._model
        )


class _Pylate(TextModel):
    """A model loaded as PyLate's `ColBERT`."""

    def __init__(
        self, name: str, length: int | None, query_length: int | None, attention: bool
    ) -> None:
        with needing("encoding", "pylate>=1.6"):
            from pylate.models import ColBERT  # type: ignore[import-not-found]
        if attention:
            raise InputError(
                "attention cannot be recorded through PyLate; drop it, or encode in another "
                "environment with sentence-transformers 6.3 or later"
            )
        with _loading(name):
            _require_no_code(Path(name))
            self._model = model = ColBERT(name)
        self.tokenizer = model.tokenizer
        _require_lengths(model[0].auto_model.config, length, query_length)
        model.document_length = length or model.document_length
        model.query_length = query_length or model.query_length

    def __call__(self, texts: list[str], as_queries: bool, batch_size: int) -> Tokens:
        outputs = self._model.encode(
            texts,
            batch_size=batch_size,
            is_query=as_queries,
            output_value=None,
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return {
            name: [row[mask] for row, mask in zip(outputs[feature], outputs["masks"], strict=True)]
            for name, feature in (("vectors", "token_embeddings"), ("token_ids", "input_ids"))
        }


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Quieten transformers while a model loads, and report a failure as an InputError."""
    from transformers import logging

    # The loader would warn that ColBERT's projection is unused, though it is loaded separately.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError, ImportError, LookupError, TypeError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"the model {name!r} names code from outside its library, such as a pooling "
                "plug-in, and that is never run; save it without, or encode with it yourself"
            ) from None
        raise InputError(
            f"the model {name!r} does not load ({one_line(error)}); check --model"
        ) from None
    finally:
        logging.set_verbosity(verbosity)


def _require_no_code(folder: Path) -> None:
    """Refuse a local model with its own code, which PyLate's sentence-transformers would run."""
    if (listing := folder / "modules.json").is_file():
        for module in json.loads(listing.read_text("utf-8")):
            if not (kind := str(module["type"])).startswith(_LIBRARIES) or "--" in kind:
                raise ValueError(f"its module {kind} would need trust_remote_code")


def _require_lengths(config: Any, length: int | None, query_length: int | None) -> None:
    limit = getattr(config, "max_position_embeddings", None)
    for name, value in (("length", length), ("the index's query_maxlen", query_length)):
        if value is not None:
            require_whole(name, value, 4, limit)


def _record_attention(backbone: Any) -> None:
    """Make the model also output the attention that each token receives, averaged over heads."""
    network, latest = backbone.auto_model, {}
    network.set_attn_implementation("eager")  # Fused attention never computes the weights.
    network.config.output_attentions = True

    forward = network.forward  # The backbone calls this directly, so a hook would not run.

    @wraps(forward)
    def recording_forward(*arguments: Any, **options: Any) -> Any:
        output = forward(*arguments, **options)
        latest["weights"] = output.attentions[-1]
        return output

    def add_feature(_: Any, __: Any, features: dict[str, Any]) -> None:
        paid = latest.pop("weights").float().mean(1) * features["attention_mask"][:, :, None]
        features[_RECEIVED] = paid.sum(1)

    network.forward = recording_forward
    backbone.register_forward_hook(add_feature)
