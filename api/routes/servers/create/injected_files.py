"""The `personality` of a create or a rebuild: files that the guest writes to its disk when it first boots."""

from collections.abc import Callable, Sequence

from wharfinger.api.call import Call
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import ListOf, Parsed, Text
from wharfinger.api.validation.schema import Field, Object
from wharfinger.apidb.catalog.quotas import UNLIMITED, Quota, QuotaLoader
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import LARGEST_AMOUNT, InjectedFile

# These hold whatever the quotas are, since the files travel in one order.
MAX_FILES = 1024
MAX_BYTES = 128 * 1024


def _decode(text: str) -> tuple[bytes, int]:
    """The contents, and their length as sent, which is what Nova's quota counts."""
    return field_types.decode_base64(text), len(text)


class File(Object):
    path = Field(Text(1, 4096), required=True)
    contents = Field(Parsed(Text(0, LARGEST_AMOUNT), _decode, must="be encoded in base64"), required=True)


PERSONALITY = ListOf(File, MAX_FILES)


def checked(call: Call, given: Sequence[File] | None, quota: Callable[[Call], QuotaLoader]) -> tuple[InjectedFile, ...]:
    """The files of a request, if they are within the limits. These count no usage, so they need no lock."""
    if not given:
        return ()
    _check_quota(call.read(quota(call)), given)
    files = tuple(InjectedFile(path=file.path, contents=file.contents[0]) for file in given)
    if sum(len(file.path.encode()) + len(file.contents) for file in files) > MAX_BYTES:
        raise HttpError(400, f"The injected files and their paths may have at most {MAX_BYTES // 1024} KiB in all.")
    return files


def _check_quota(quota: Quota, files: Sequence[File]) -> None:
    longest_path, longest = max(len(file.path) for file in files), max(file.contents[1] for file in files)
    for resource, amount, message in (
        ("injected_files", len(files), "Personality file limit exceeded"),
        ("injected_file_path_bytes", longest_path, "Personality file path exceeds maximum {}"),
        ("injected_file_content_bytes", longest, "Personality file content exceeds maximum {}"),
    ):
        if UNLIMITED < (limit := quota.limit(resource)) < amount:
            raise HttpError(403, message.format(limit))
