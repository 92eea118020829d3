#!/bin/sh
# Fuzzes the token counter under both sanitizers: fuzz.sh [SECONDS]. Needs clang with libFuzzer, and the built tables.
# The corpus, and any input that fails, stay in build/fuzz.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/corpus
cp app/hermes_gw/tokens/*.table build/fuzz/
# A small chunk and a small batch let short inputs reach their edges.
(cd native/tokens && clang -std=c11 -O2 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -fno-sanitize-coverage=trace-cmp -DCHUNK=128 -DMAX_BATCH=96 \
    fuzz.c bpe.c counter.c lanes.c pieces.c scan.c text.c -o ../../build/fuzz/fuzz)
cd build/fuzz
for choice in 0 1 2 3 4 5; do
    printf "\\$choice\\20We'll see:  HTTPServer's 12345 bytes;\\r\\n \\n// x\\314\\116\\55\\314\\145\\207  --------" \
        >"corpus/seed$choice"
done
exec ./fuzz -max_total_time="${1:-60}" -max_len=1024 -len_control=20 -timeout=20 \
    -verbosity=0 -print_final_stats=1 corpus
