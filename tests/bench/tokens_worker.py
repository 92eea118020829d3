"""One counter in one fresh process: tokens_worker.py COUNTER ENCODING VOCABULARY < batches of texts > figures.

It imports only built-in modules before the clock starts, so that a counter pays for all that it needs.
"""

import marshal
import sys
import time


def ours(encoding, _vocabulary):
    from hermes_gw.tokens import count

    return lambda text: count(text, encoding)


def portable(encoding, _vocabulary):
    from hermes_gw.tokens import _native

    count = _native.Encoding(f"{_native.__file__.rpartition('/')[0]}/{encoding}.table", portable=True).count
    return lambda text: count(text)


def tiktoken(encoding, _vocabulary):
    import tiktoken

    encode = tiktoken.get_encoding(encoding).encode_ordinary
    return lambda text: len(encode(text))


def fastokens(encoding, vocabulary):
    from fastokens import Tokenizer

    encode = Tokenizer.from_tiktoken(vocabulary, encoding=encoding).encode_ordinary
    return lambda text: len(encode(text))


def gigatoken(_encoding, vocabulary):
    from gigatoken import Tokenizer

    encode = Tokenizer.from_tiktoken(vocabulary).backend.encode
    return lambda text: len(encode(text))


def toktok(encoding, _vocabulary):
    import toktok

    count = toktok._encoding(encoding).count  # faster on one text than the public batch_count
    return lambda text: count(text)


COUNTERS = {load.__name__: load for load in (ours, portable, tiktoken, fastokens, gigatoken, toktok)}


def peak_mib():
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def main():
    name, encoding, vocabulary = sys.argv[1:]
    idle, start = peak_mib(), time.process_time()
    count = COUNTERS[name](encoding, vocabulary)
    count("How many tokens does the first message of the day have? 今天有多少？")
    first = {"seconds": time.process_time() - start, "mib": peak_mib() - idle, "process_mib": peak_mib()}
    batches = []
    for texts in marshal.load(sys.stdin.buffer):
        start = time.process_time()
        try:
            tokens = sum(map(count, texts))
        except BaseException as error:
            if type(error).__name__ not in ("PanicException", "ValueError"):
                raise
            tokens = None
        batches.append((time.process_time() - start, tokens))
    marshal.dump((first, batches), sys.stdout.buffer)


if __name__ == "__main__":
    main()
