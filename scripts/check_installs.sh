#!/usr/bin/env bash
# Installs the committed tree outside the checkout, as a stranger would, and uses it.
# The first Python gets a built wheel, the others a git URL. EXTRAS lists the extras to try.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$1" -m pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$checkout"
origin="file://$(echo "$scratch"/wheels/*.whl)"
for python in "$@"; do
    "$python" -m venv --clear environment
    source environment/bin/activate
    pip install --quiet "voroprune @ $origin"
    voroprune demo --page demo.html --overwrite
    python -c "import voroprune, voroprune.demo as d; voroprune.write(d.load_sample()[0], 'in.parquet', overwrite=True)"
    shrink() { voroprune shrink in.parquet "$@" --keep 0.25 --overwrite; }
    shrink out.npz
    for extra in ${EXTRAS-qdrant lancedb ray encode gpu}; do
        case "$extra" in
            qdrant) use() { shrink "qdrant:storage-$RANDOM" --max-per-doc 8; } ;;
            lancedb) use() { shrink out.lance; } ;;
            ray) use() { shrink out.parquet --engine ray; } ;;
            encode) use() { printf '1\tSome text.\n' >texts.tsv && voroprune encode texts.tsv t.npz --overwrite; } ;;
            gpu) use() { shrink out.npz --device cuda 2>message || grep 'GPU' message | grep -v 'pip install'; } ;;
        esac
        # Without the extra, the message must name a command that cures it.
        if use 2>message; then echo "$extra worked without its extra" && exit 1; fi
        eval "$(grep -o 'pip install .*' message) --quiet"
        use
        pip install --quiet "voroprune[$extra] @ $origin"
    done
    deactivate
    origin="git+file://$checkout"
done
