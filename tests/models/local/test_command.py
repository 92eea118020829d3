"""What `check` refuses, and the command that it settles on."""

import os
import struct
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_gw.core.errors import ConfigError
from hermes_gw.models.local.command import plan
from hermes_gw.models.local.header import Header, read_header
from hermes_gw.models.settings import ModelSettings
from tests.models.local.files import header, text


def planned(path, environment=os.environ, **fields):
    return plan(ModelSettings(name="small", provider="local", path=str(path), server="sh", **fields), environment)


def option(command, name):
    return command.arguments[command.arguments.index(name) + 1] if name in command.arguments else None


async def test_check_starts_nothing(local):
    before = psutil.Process().children()
    server = local(server="sh")
    server.check()
    assert server.state == "stopped"
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not a GGUF file"),
        (b"<!DOCTYPE html>", "is not a GGUF file"),
        (header()[:-2], "cut short"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60) + bytes(1000), "damaged"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + text("k") + struct.pack("<IIQ", 9, 8, 2**60), "damaged"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "name the first"),
    ],
)
async def test_a_wrong_file_is_named(local, model_file, content, cause):
    model_file.write_bytes(content)
    with pytest.raises(ConfigError, match=cause) as caught:
        local(server="sh").check()
    assert str(model_file) in caught.value.message


async def test_a_path_that_is_no_file_is_named(local, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("absent.gguf", "No such file"), (".", "not a file"), ("pipe", "not a file")]:
        with pytest.raises(ConfigError, match=cause):
            local(path=str(tmp_path / name)).check()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(at=st.integers(4, len(header()) - 1), noise=st.binary(min_size=1, max_size=8))
def test_damage_anywhere_is_read_or_refused(tmp_path_factory, at, noise):
    path = tmp_path_factory.getbasetemp() / "damaged.gguf"
    path.write_bytes(header()[:at] + noise + header()[at + len(noise) :])
    try:
        window = read_header(path).window
    except ConfigError:
        return
    assert window is None or window > 0


def test_the_header_is_read_past_the_vocabulary(model_file):
    model_file.write_bytes(header(window=512, pooling=2))
    assert read_header(model_file) == Header(window=512, pools=True)


def test_a_tilde_is_the_home_folder(model_file, monkeypatch):
    monkeypatch.setenv("HOME", str(model_file.parent))
    assert option(planned(f"~/{model_file.name}"), "--model") == str(model_file)


async def test_without_the_extra_a_program_is_needed(local, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"llama-server.*extra `local`"):
        local().check()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"server": "no-such-llama-server"}, "Cannot find the program no-such-llama-server"),
        ({"server_args": ("--mlock",)}, "to take `server_args`"),
        ({"server": "sh", "server_args": ("--host", "::")}, "--host"),
        ({"server": "sh", "server_args": ("--hf_repo", "a/b")}, "connects to nothing"),
        ({"server": "sh", "server_args": ("--mmproj", "eyes.gguf")}, "image URL"),
        ({"server": "sh", "server_args": ("-c", "99")}, "set `context_window`"),
        ({"server": "sh", "server_args": ("--parallel=4",)}, "set `max_concurrency`"),
        ({"server": "sh", "context_window": 4097}, "trained for 4096"),
    ],
)
async def test_wrong_settings_are_named(local, fields, cause):
    with pytest.raises(ConfigError, match=cause):
        local(**fields).check()


@pytest.mark.parametrize(
    ("trained", "fields", "context"),
    [
        (4096, {}, 4096),
        (1_000_000, {}, 16_384),
        (None, {}, 16_384),
        (1_000_000, {"context_window": 65_536}, 65_536),
        (4096, {"context_window": 2048, "max_concurrency": 3}, 6144),
        (4096, {"context_window": 8192, "server_args": ("--rope-scale", "2")}, 8192),
        (32_768, {"kind": "embedding"}, 2048),
    ],
)
def test_each_slot_gets_a_whole_window(model_file, trained, fields, context):
    model_file.write_bytes(header(trained))
    assert option(planned(model_file, **fields), "--ctx-size") == str(context)


@pytest.mark.parametrize(("own", "pooling"), [(None, "mean"), (2, None)])
def test_an_embedding_model_keeps_its_own_pooling(model_file, own, pooling):
    model_file.write_bytes(header(pooling=own))
    assert option(planned(model_file, kind="embedding"), "--pooling") == pooling


def test_the_child_gets_the_devices_and_no_secret(model_file):
    kept = {"PATH": os.defpath, "CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0", "GGML_VK_VISIBLE_DEVICES": "2"}
    dropped = {"MAIN_KEY": "x", "HF_TOKEN": "x", "https_proxy": "x", "LLAMA_ARG_HF_REPO": "a/b"}
    child = planned(model_file, kept | dropped).environment
    assert kept.items() <= child.items()
    assert child.keys() - kept.keys() == {"LLAMA_ARG_CACHE_RAM", "LLAMA_ARG_THREADS"}


@pytest.mark.parametrize(("cores", "allowed", "threads"), [(1, 1, 1), (2, 2, 1), (8, 16, 8), (64, 4, 3), (None, 4, 3)])
def test_a_processor_is_left_for_the_gateway(model_file, monkeypatch, cores, allowed, threads):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: cores)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed))
    assert planned(model_file).environment["LLAMA_ARG_THREADS"] == str(threads)
