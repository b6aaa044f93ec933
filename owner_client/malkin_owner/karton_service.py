"""A Karton service that tags samples and dumps with their family, for MWDB's reporter.

It only classifies, so the server stores nothing. It needs the extra `malkin[karton]`.
"""

import re
import time
from contextlib import nullcontext, suppress
from importlib.metadata import version
from pathlib import Path

import pyzipper
from karton.core import Config, Karton, RemoteResource, Resource, Task
from karton.core.resource import ResourceBase

from malkin_core.errors import InputError, MalkinError, NoModelError, NotAgreedError
from malkin_core.labels.names import clean_family, is_benign
from malkin_core.readers.passwords import USUAL_PASSWORD
from malkin_core.wire.verdicts import Verdict
from malkin_owner.client import Client
from malkin_owner.state.models import HOW_TO_GET_ONE

_PAUSE_SECONDS = 5
# A dump is held in memory on its way to MWDB.
_MOST_DUMP_BYTES = 256 << 20


def family_tag(verdict: Verdict | None, prefix: str) -> str | None:
    """Return the tag for a verdict that names malware, in lower case as MWDB keeps it."""
    family = clean_family(verdict.family) if verdict else None
    if family is None or is_benign(family):
        return None
    # The name must stay one tag in any list, and not pass for a prefix such as `ripped:`.
    return (prefix + re.sub(r"[^\w.+-]+", "_", family)).lower()


class Tagger(Karton):
    """Tags programs and memory dumps with the malware family that malkin finds."""

    identity = "karton.malkin"
    version = version("malkin")
    # No filter matches the tasks that this sends, which have no `kind`.
    filters = [  # noqa: RUF012  (Karton declares it)
        {"type": "sample", "stage": "recognized", "kind": "runnable"},
        {"type": "sample", "stage": "recognized", "kind": "dump"},
        {"type": "sample", "stage": "analyzed", "kind": "dump"},
        {"type": "analysis"},
    ]

    def __init__(self, config: Config, local: bool, tag_prefix: str) -> None:
        self._local, self._tag_prefix = local, tag_prefix
        self._client = Client(local=local)
        if local and not self._client.models():
            raise NoModelError(f"there is no portable model here: {HOW_TO_GET_ONE}")
        self._was_put_back = False
        super().__init__(config)
        # Hooks run outside a task's time limit.
        self.add_post_hook(lambda *_: self._pause_if_put_back())

    def process(self, task: Task) -> None:
        # A persistent `kind` header is copied to the tasks that this sends, which then come back.
        if task.headers.get("origin") == self.identity:
            return
        sample, dumps = task.get_payload("sample"), task.get_payload("dumps.zip")
        if not isinstance(sample, RemoteResource):
            self.log.info("The task has no sample")
            return
        try:
            with nullcontext() if self._local else self._client.connection.impatient():
                if task.headers["type"] == "sample":
                    self._tag_sample(sample)
                elif isinstance(dumps, RemoteResource):
                    self._tag_dumps(sample, dumps)
        except (InputError, NoModelError) as error:
            self.log.info("No verdict on %s: %r", sample.sha256, str(error))
        except MalkinError as error:
            # The sample is not at fault. In Karton's queue it outlives this process.
            self.backend.restart_task(task)
            self._was_put_back = True
            self.log.warning("The task goes back in the queue: %s", error)

    def _tag_sample(self, sample: RemoteResource) -> None:
        with sample.download_temporary_file() as file:
            verdict = self._client.classify(file.name)
        if tag := family_tag(verdict, self._tag_prefix):
            self._report(sample, [tag])
        else:
            self.log.info("No family for %s", sample.sha256)

    def _tag_dumps(self, sample: RemoteResource, dumps: RemoteResource) -> None:
        """Tag a sandbox's sample with its dumps' families, and report each family's surest dump."""
        with dumps.download_temporary_file() as file:
            results = self._client.classify_many(file.name)
            for result in results:
                if isinstance(result.error, NotAgreedError):
                    raise result.error
            results.sort(key=lambda result: result.verdict.confidence if result.verdict else 0)
            surest = {
                tag: result.path.removeprefix(f"{file.name}!")
                for result in results
                if (tag := family_tag(result.verdict, self._tag_prefix))
            }
            self.log.info("%d families in %d dumps", len(surest), len(results))
            if surest:
                self._report(sample, sorted(surest))
            for tag, member in surest.items():
                if dump := _dump(file.name, member):
                    self._report(dump, [tag], parent=sample)

    def _report(self, sample: ResourceBase, tags: list[str], **more: ResourceBase) -> None:
        self.log.info("Tagging %s with %s", sample.sha256, ", ".join(tags))
        payload = {"sample": sample, "tags": tags, **more}
        self.send_task(Task({"type": "sample", "stage": "analyzed"}, payload=payload))

    def _pause_if_put_back(self) -> None:
        if self._was_put_back:
            self._was_put_back = False
            until = time.monotonic() + _PAUSE_SECONDS
            while time.monotonic() < until and not self.shutdown:
                time.sleep(0.1)
            self._client.close()
            self._client = Client(local=self._local)  # The token may have been replaced.


def _dump(archive_path: str, member: str) -> Resource | None:
    """Return a member of the zip, unless it is too large or lies in a further archive."""
    # These errors stand for a file that is no zip, a missing name, and another password.
    with (
        suppress(pyzipper.BadZipFile, KeyError, RuntimeError),
        pyzipper.AESZipFile(archive_path) as archive,
    ):
        if archive.getinfo(member).file_size <= _MOST_DUMP_BYTES:
            return Resource(Path(member).name, archive.read(member, USUAL_PASSWORD.encode()))
    return None
