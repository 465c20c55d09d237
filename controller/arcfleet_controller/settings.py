"""How one controller was started."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ControllerSettings:
    folder: Path
    database: str
    listen: str
    http: str
    # The address that invites hold.
    public_address: str
    # How long a silent rig keeps its round, and how long logs and series outlive their job.
    lease: float = 120.0
    retention: float = 90 * 86400.0
    ray_address: str | None = None
    # The file that names the targets of notices, if it is not the one in `folder`.
    targets: Path | None = None

    @property
    def targets_file(self) -> Path:
        return self.targets or self.folder / "targets.yaml"
