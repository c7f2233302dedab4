"""Fetches the model of test_text_model.py, since the tests themselves reach no network."""

NAME = "sentence-transformers/all-MiniLM-L6-v2"
# Its repository also holds the weights in several other formats.
FILES = [
    "modules.json", "config.json", "config_sentence_transformers.json", "sentence_bert_config.json",
    "1_Pooling/config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
    "vocab.txt", "model.safetensors",
]  # fmt: skip

if __name__ == "__main__":
    from huggingface_hub import hf_hub_download

    for file in FILES:
        hf_hub_download(NAME, file)
