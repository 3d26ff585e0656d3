"""Token pooling for sentence-transformers' `MultiVectorEncoder`."""

from pathlib import Path
from typing import Any, ClassVar, Self

from voroprune.errors import needing
from voroprune.integrations.pooling import Pooling
from voroprune.io.paths import PathLike
from voroprune.pipeline.profile import Profile

with needing("this plug-in", "sentence-transformers>=6.3"):
    from sentence_transformers.multi_vector_encoder.modules import BaseTokenPooling

_PROFILE = "voroprune.profile"


class VoroprunePooling(BaseTokenPooling):
    """Shrinks documents when passed as `token_pooling=` to an encoder or its `encode_document`.

    :param keep: the share of each document's vectors; `max_per_doc` is a number instead.
    :param profile: the target or the profile of a `shrink`, which gives better results than either.
    :param device: `cuda` shrinks the tensors on their GPU, with the method `ward` or `voronoi`.
        It is not saved with the model.
    """

    config_keys: ClassVar[list[str]] = [
        "keep",
        "max_per_doc",
        "method",
        "norms",
        "protect",
        "tasks",
    ]

    def __init__(
        self,
        keep: float | None = None,
        *,
        max_per_doc: int | None = None,
        profile: Profile | PathLike | None = None,
        method: str | None = None,
        norms: str | None = None,
        protect: int | None = None,
        tasks: str | list[str] | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(tasks=tasks)
        self.keep, self.max_per_doc, self.protect = keep, max_per_doc, protect
        self.method, self.norms = method, norms
        self._pooling = Pooling(keep, max_per_doc, profile, method, norms, protect, device)

    def pool_one(self, embedding: Any, **kwargs: Any) -> Any:
        return self._pool_documents([embedding])[0]

    def _pool_documents(self, embeddings: list[Any]) -> list[Any]:
        return self._pooling(embeddings)[0]

    def save(self, output_path: str, *args: Any, **kwargs: Any) -> None:
        super().save(output_path, *args, **kwargs)
        if self._pooling.profile:
            # People publish models, so this copy of the profile holds none of their vectors.
            self._pooling.profile.portable().save(Path(output_path, _PROFILE), overwrite=True)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", **options: Any) -> Self:
        hub = ("token", "cache_folder", "revision", "local_files_only")
        place = {"subfolder": subfolder} | {name: options[name] for name in hub if name in options}
        config = cls.load_config(model_name_or_path, **place)
        if config.get("keep") is None and config.get("max_per_doc") is None:
            config.pop("protect", None)  # the profile has it
            config["profile"] = cls.load_file_path(model_name_or_path, _PROFILE, **place)
        return cls(**config)
