#!/usr/bin/env bash
# Makes an environment for each PLAID engine in the folder given. Needs micromamba and g++.
# Then: VOROPRUNE_ENGINES=FOLDER pytest
set -euo pipefail
root="$(realpath -m "$1")"

colbert() {
    python3 -m venv "$root/colbert"
    "$root/colbert/bin/pip" install --quiet torch==2.13.0 colbert-ai==0.2.22 faiss-cpu ninja \
        'transformers<5'
    # RAGatouille's model classes need only these, and none of LangChain or LlamaIndex.
    "$root/colbert/bin/pip" install --quiet --no-deps ragatouille==0.0.9.post2 \
        fast-pytorch-kmeans psutil srsly cloudpickle msgpack ruamel.yaml
}

# A fast-plaid wheel works with one torch only, which its version's last part names. That torch
# comes from conda-forge, because PyPI's build of it brings gigabytes of CUDA.
fast_plaid() {
    micromamba create --yes --quiet --prefix "$root/fast-plaid" --channel conda-forge \
        python=3.11 pip 'pytorch=2.10.0=cpu_generic*'
    "$root/fast-plaid/bin/pip" install --quiet fast-plaid==1.7.0.2100
    "$root/fast-plaid/bin/python" -m venv --system-site-packages "$root/pylate"
    "$root/pylate/bin/pip" install --quiet pylate==1.6.0 fast-plaid==1.4.6.2100
    # The manual's examples call voroprune and PyLate in one program.
    "$root/pylate/bin/pip" install --quiet --editable "$(dirname "$0")/../.."
}

colbert &
other=$!
fast_plaid
wait "$other"
