"""The image cache, and the images that it must not let QEMU see."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import require_programs
from harness.drivers.libvirt_sandbox import qemu_img
from harness.drivers.sandbox import Images, replace
from wharfinger.common.errors import Unreachable
from wharfinger.drivers import qemu_img as limited
from wharfinger.drivers.base import DriverError, UnfitRequest
from wharfinger.drivers.images import ImageCache, key_of

DATA = b"disk" * 1024


@pytest.fixture
def images():
    return Images()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def refusal(folder, images):
    def refuse(image):
        with pytest.raises(UnfitRequest) as failure:
            ImageCache(folder, images).fetch(image)
        assert not [path for path in folder.iterdir() if path.stat().st_size]
        return str(failure.value)

    return refuse


@pytest.fixture
def make(tmp_path):
    require_programs("qemu-img", package="qemu-utils")
    (tmp_path / "hosts-file").write_bytes(bytes(2**20))

    def make(disk_format, *options):
        options = [option.format(tmp_path / "hosts-file") for option in options]
        qemu_img("create", "-f", disk_format, *options, tmp_path / "image", "1M")
        return (tmp_path / "image").read_bytes()

    return make


def test_an_image_is_downloaded_once_however_many_want_it(folder, images):
    image, all_asking = images.add(DATA), threading.Barrier(8)

    def fetch(_):
        all_asking.wait()
        return ImageCache(folder, images).fetch(image).path.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, range(8))) == {DATA}
    assert images.downloads == [image.id]


def test_an_images_zeros_take_no_room(folder, images):
    chunks = [DATA, *[bytes(2**20)] * 4]
    image = images.add(b"".join(chunks))
    images.data[image.id] = lambda: chunks
    path = ImageCache(folder, images).fetch(image).path
    assert path.read_bytes() == b"".join(chunks)
    assert path.stat().st_blocks * 512 < 2**20


def test_a_slow_download_holds_up_no_other_image(folder, images):
    slow, quick = images.add(DATA), images.add(DATA)
    cache = ImageCache(folder, images)
    images.data[slow.id] = lambda: [cache.fetch(quick).path.read_bytes()]
    assert cache.fetch(slow).path.read_bytes() == DATA


def test_a_broken_download_is_an_outage_and_is_not_cached(folder, images):
    def break_off():
        yield DATA[:100]
        raise Unreachable("http://glance.internal did not answer")

    image = images.add(DATA)
    images.data[image.id] = break_off
    with pytest.raises(Unreachable):
        ImageCache(folder, images).fetch(image)
    assert not [path for path in folder.iterdir() if path.stat().st_size]
    images.data[image.id] = DATA
    assert ImageCache(folder, images).fetch(image).path.read_bytes() == DATA


@pytest.mark.parametrize(
    ("data", "message"),
    [(DATA[::-1], "checksum"), (DATA[:-1], "size"), (b"", "empty"), (lambda: itertools.repeat(DATA), "size")],
    ids=["altered", "short", "empty", "endless"],
)
def test_data_that_is_not_the_images_is_refused(images, refusal, data, message):
    image = images.add(DATA)
    images.data[image.id] = data
    assert message in refusal(image)


def test_an_image_that_is_gone_or_cannot_be_checked_is_refused(images, refusal):
    image = images.add(DATA)
    assert "unknown kind" in refusal(replace(image, hash_algorithm="rot13"))
    del images.data[image.id]
    assert "no longer has" in refusal(image)


@pytest.mark.real
@pytest.mark.parametrize(
    ("made", "declared", "message"),
    [
        (["qcow2", "-F", "raw", "-b", "{}"], "qcow2", "backing file"),
        (["qcow2", "-o", "data_file={},data_file_raw=on"], "qcow2", "data_file"),
        (["qcow2"], "raw", "declared as raw, but its content is qcow2"),
        (["raw"], "qcow2", "declared as qcow2, but its content is raw"),
        (["vmdk"], "qcow2", "its content is vmdk"),
        (["vmdk", "-o", "subformat=monolithicFlat"], "qcow2", "declared as qcow2"),
        (["qed"], "raw", "its content is qed"),
        (["vmdk"], "vmdk", "boots qcow2 and raw"),
    ],
)
def test_an_image_that_lies_or_names_another_file_is_refused(images, refusal, make, made, declared, message):
    assert message in refusal(images.add(make(*made), declared))


@pytest.mark.real
def test_a_truncated_header_is_refused(images, refusal, make):
    assert "qcow2" in refusal(images.add(make("qcow2")[:100], "qcow2"))


@pytest.mark.real
def test_an_image_that_qemu_could_not_open_is_refused(images, refusal, make):
    secret = ["--object", "secret,id=key,data=unknown", "-o", "encrypt.format=aes,encrypt.key-secret=key"]
    assert "cannot be opened" in refusal(images.add(make("qcow2", *secret), "qcow2"))
    damaged = bytearray(make("qcow2"))
    # The offset of its first table, which must be that of a cluster.
    damaged[47] = 1
    assert "cannot be opened" in refusal(images.add(bytes(damaged), "qcow2"))


@pytest.mark.real
def test_qemu_img_is_ended_when_it_takes_too_much_memory_or_time(make, tmp_path, monkeypatch):
    def read(count, size):
        limited.run("bench", "-f", "raw", "-d", "1", "-c", str(count), "-s", size, "null-co://", purpose="read")

    read(1, "256M")
    monkeypatch.setattr(limited, "MEMORY_BYTES", 2**27)
    monkeypatch.setattr(limited, "CPU_SECONDS", 1)
    read(1, "1M")
    for count, size in [(1, "256M"), (2**31 - 1, "512")]:
        with pytest.raises(DriverError) as failure:
            read(count, size)
        assert failure.value.__cause__.returncode


@pytest.mark.real
def test_honest_images_are_taken(folder, images, make):
    partition = b"\x80\x00\x02\x00\x83\xfe\xff\xff\x01\x00\x00\x00\xff\x07\x00\x00"
    partitioned = (bytes(446) + partition + bytes(48) + b"\x55\xaa").ljust(2**20, b"\0")
    for data, declared in [
        (make("qcow2"), "qcow2"),
        (make("qcow2", "-o", "compat=0.10"), "qcow2"),
        (partitioned, "raw"),
    ]:
        base = ImageCache(folder, images).fetch(images.add(data, declared))
        assert (base.format, base.virtual_size) == (declared, 2**20)


@pytest.mark.real
def test_images_with_a_snapshot_or_compression_are_taken(folder, images, make, tmp_path):
    make("qcow2")
    qemu_img("snapshot", "-c", "before", tmp_path / "image")
    qemu_img("convert", "-c", "-O", "qcow2", "-o", "compression_type=zstd", tmp_path / "image", tmp_path / "small")
    for name in ("image", "small"):
        assert ImageCache(folder, images).fetch(images.add((tmp_path / name).read_bytes(), "qcow2")).format == "qcow2"


def test_pruning_spares_what_is_recent_held_or_under_a_disk(folder, images):
    cache = ImageCache(folder, images)
    stale, used, held, recent = (images.add(DATA) for _ in range(4))
    paths = {image.id: cache.fetch(image).path for image in (stale, used, held, recent)}
    with cache.holding(held):
        for path in folder.iterdir():
            os.utime(path, (0, time.time() - 7200))
        cache.fetch(recent)
        cache.prune(3600, lambda: {key_of(used)})
    assert {image_id for image_id, path in paths.items() if not path.exists()} == {stale.id}
    # Its time runs from when its last disk went.
    cache.prune(3600)
    assert paths[used.id].exists()
    cache.prune(0)
    assert list(folder.iterdir()) == []
    assert cache.fetch(stale).path.read_bytes() == DATA


def test_pruning_leaves_alone_what_others_keep_in_the_folder(folder, images):
    names = {"a" * 40, f"{'a' * 40}.part", "ephemeral_20_40d1d2c", "swap_512", "notes.lock", "notes.partial"}
    for name in names:
        (folder / name).write_bytes(DATA)
    (folder / "lost+found").mkdir()
    ImageCache(folder, images).prune(0)
    assert {path.name for path in folder.iterdir()} == {*names, "lost+found"}


def test_an_image_that_gets_a_disk_during_a_prune_stays(folder, images):
    cache, image = ImageCache(folder, images), images.add(DATA)
    base, answers = cache.fetch(image), iter([set(), {key_of(image)}])
    cache.prune(0, lambda: next(answers))
    assert base.path.exists()


def test_pruning_removes_what_a_killed_download_left_and_spares_one_under_way(folder, images):
    def download():
        yield DATA[:100]
        cache.prune(0)
        yield DATA[100:]

    cache, image, left = ImageCache(folder, images), images.add(DATA), folder / f"{'0' * 64}.partial"
    images.data[image.id] = download
    left.write_bytes(DATA)
    assert cache.fetch(image).path.read_bytes() == DATA
    assert not left.exists()
