"""Lists the files of a Hugging Face Hub repository, and downloads them resumably."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HTTPError, OfflineModeIsEnabled
from huggingface_hub.file_download import http_get  # not public, so pyproject.toml bounds the version
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status
from tqdm import tqdm

from burnish.errors import BackendError, InputError

# Without data. The Hub's client has no timeout by default; `http_get` uses HF_HUB_DOWNLOAD_TIMEOUT.
TIMEOUT_SECONDS = 30
SHA256_HEX_LENGTH = 64


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    url: str
    path: Path  # the local destination
    size: int  # in bytes
    version: str  # the file's SHA-256 if the Hub gives one, or else the revision
    token: str | None = field(repr=False)

    @property
    def partial_path(self) -> Path:
        return self.path.with_name(f"{self.path.name}.{self.version[:12]}.part")

    @property
    def is_complete(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self.size

    @property
    def missing_bytes(self) -> int:
        if self.is_complete:
            return 0
        return self.size - (self.partial_path.stat().st_size if self.partial_path.is_file() else 0)


class RepositoryListing:
    """The files of one revision of a repository."""

    def __init__(self, repository: str, token: str | None) -> None:
        self.token = (token or "").strip() or None  # None selects HF_TOKEN or the stored login
        if self.token and not re.fullmatch(r"[!-~]+", self.token):  # the HTTP client's error would include the token
            raise InputError("The Hugging Face Token has a space or a non-ASCII character; paste it again.")
        with _translate_hub_errors(repository):
            info = hub.model_info(repository, files_metadata=True, timeout=TIMEOUT_SECONDS, token=self.token)
        self.repository = repository
        self._revision = info.sha
        self.files = {sibling.rfilename: sibling for sibling in info.siblings or ()}
        model_card = info.card_data or hub.ModelCardData()
        self.license = model_card.get("license_name") or model_card.get("license") or "not stated"

    def _get_url(self, name: str) -> str:
        return hub.hf_hub_url(self.repository, name, revision=self._revision)

    def read_file(self, name: str) -> bytes:
        """For small files."""
        with _translate_hub_errors(self.repository):
            headers = build_hf_headers(token=self.token)
            response = hub.get_session().get(
                self._get_url(name), headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS
            )
            hf_raise_for_status(response)
        return response.content

    def get_remote_file(self, directory: Path, *names: str, prefix: str = "") -> RemoteFile:
        """The first of `names` that the repository has, with the destination `directory / prefix / name`."""
        name = next((candidate for candidate in names if candidate in self.files), None)
        if name is None:
            raise BackendError(f"{self.repository} has no {names[0]}; check for a newer Burnish.")
        path = directory / prefix / name
        if not path.resolve().is_relative_to(directory.resolve()):
            raise BackendError(
                f"{self.repository} names a file outside its directory ({name}), so it was not downloaded."
            )
        file = self.files[name]
        version = file.lfs.sha256 if file.lfs else str(self._revision)
        return RemoteFile(self.repository, self._get_url(name), path, file.size or 0, version, self.token)


def download_file(file: RemoteFile, progress: Callable[[int], None]) -> None:
    """Resumes a partial download. The Hub's own download restarts after an interruption, and files reach 10 GB.

    progress: is called with the number of bytes on disk.
    """
    if file.is_complete:
        return

    class ProgressReporter(tqdm):
        def __init__(self, *_: object, **__: object) -> None:
            super().__init__(disable=True)

        def update(self, n: float | None = 1) -> None:
            progress(partial_file.tell())

    file.path.parent.mkdir(parents=True, exist_ok=True)
    with file.partial_path.open("ab") as partial_file, _translate_hub_errors(file.repository):
        http_get(
            file.url,
            partial_file,
            resume_size=partial_file.tell(),
            headers=build_hf_headers(token=file.token),
            expected_size=file.size,
            tqdm_class=ProgressReporter,
        )
    has_checksum = len(file.version) == SHA256_HEX_LENGTH
    with file.partial_path.open("rb") as downloaded_file:
        is_intact = not has_checksum or hashlib.file_digest(downloaded_file, "sha256").hexdigest() == file.version
    if not is_intact:
        file.partial_path.unlink()
        raise BackendError(f"{file.path.name} arrived damaged; download again.")
    file.partial_path.replace(file.path)


@contextmanager
def _translate_hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except HfHubHTTPError as error:
        page = f"huggingface.co/{repository}"
        if error.response.status_code in (401, 403):
            raise InputError(
                f"{repository} is gated or private; accept its terms at {page}, then put a valid access token in "
                "Hugging Face Token in the preferences, or in HF_TOKEN."
            ) from error
        raise BackendError(
            f"{page} returned HTTP {error.response.status_code}; try again later, or use a copy in a local directory."
        ) from error
    except (HTTPError, OfflineModeIsEnabled, OSError) as error:
        if getattr(error, "errno", None):  # a file system error, not a network error
            raise
        raise BackendError(
            f"The download of {repository} failed; check the connection and try again, which resumes it."
        ) from error
