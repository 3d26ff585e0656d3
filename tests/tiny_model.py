"""A model that needs no download."""

import json

WORDS = ["cats", "chase", "mice", "dogs", "sleep", "all", "day"]
TEXTS = {f"d{i}": " ".join(WORDS[i:]) + "." for i in range(7)}
VOCABULARY = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]


def tiny_model(require, folder, width=8):
    """A tiny checkpoint with random weights, laid out as Stanford ColBERT saves one."""
    require("sentence_transformers")
    torch, transformers = require("torch"), require("transformers")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=24,
        architectures=["HF_ColBERT"],
    )
    config.save_pretrained(folder)
    bert, projection = transformers.BertModel(config).eval(), torch.randn(width, 24)
    weights = {f"bert.{name}": tensor for name, tensor in bert.state_dict().items()}
    require("safetensors.torch").save_file(
        weights | {"linear.weight": projection}, folder / "model.safetensors"
    )
    transformers.BertTokenizer({word: i for i, word in enumerate(VOCABULARY)}).save_pretrained(
        folder
    )
    settings = {"query_maxlen": 8, "doc_maxlen": 30, "mask_punctuation": True}
    (folder / "artifact.metadata").write_text(json.dumps(settings))

    def by_hand(tokens):
        with torch.no_grad():
            states = bert(torch.tensor([[VOCABULARY.index(token) for token in tokens]]))[0][0]
        return torch.nn.functional.normalize(states @ projection.T).numpy()

    return str(folder), by_hand
