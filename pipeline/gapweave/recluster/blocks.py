"""The work on one block. It is pure but for the file it writes, so it can run on any worker, or twice."""

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapweave.fill.live import fit_live_model
from gapweave.fill.settled import complete
from gapweave.merge.silence import with_settled_silence
from gapweave.merge.windows import Merge, Rows
from gapweave.panel import Arrays, Fills, Floats, Labels, Mask, Panel
from gapweave.recluster.memory import release_freed
from gapweave.recluster.plan import Block
from gapweave.recluster.series import Series
from gapweave.regimes.assign import assign
from gapweave.regimes.density import density_labels
from gapweave.regimes.model import RegimeModel
from gapweave.regimes.spikes import without_spikes
from gapweave.store.folder import Folder
from gapweave.store.parts import Part, View, write_part
from gapweave.store.rows import fused_rows
from gapweave.store.withdrawals import standing

# Learning a block's fills takes most of the memory and uses every core, so a process does one at a time.
_LEARNING = threading.Lock()


@dataclass(frozen=True)
class Survey:
    """The first look at a block."""

    sample: Panel
    series: Series


@dataclass(frozen=True)
class Settled:
    part: Part
    statistics: Any  # of the regimes, to be summed over blocks
    quality: dict[str, dict[str, float]]
    live_model: Arrays | None


@dataclass(frozen=True)
class Job:
    block: Block
    merge: Merge
    readings: View
    withdrawals: int

    def _rows(self, merge: Merge) -> Rows:
        context = self.block.context
        groups = standing(self.readings, context, merge.columns, self.withdrawals)
        return replace(merge, entities=self.block.entities).rows(groups, context.start, context.end)

    def survey(self, sample_rows: int) -> Survey:
        panel = self._rows(replace(self.merge, text=())).panel
        random = np.random.default_rng([self.merge.config.cluster.seed % 2**63, self.block.start % 2**63])
        chosen = random.choice(len(panel), min(sample_rows, len(panel)), replace=False)
        calm = replace(panel, values=without_spikes(panel.values, panel.entity, panel.time))
        return Survey(calm.take(np.sort(chosen)), Series.of(panel))

    def settle(self, model: RegimeModel, levels: Floats, signed: Mask, folder: Folder) -> Settled | None:
        """`levels` has a row for each entity of the survey."""
        config = self.merge.config
        rows = with_settled_silence(self._rows(self.merge), config.window, config.max_silence)
        wanted = slice(*np.searchsorted(rows.panel.time, [self.block.start, self.block.end]).tolist())
        if wanted.start == wanted.stop:
            return None
        seed, memberships = config.cluster.seed, assign(model, rows.panel).memberships
        with _LEARNING:
            release_freed()
            completion = complete(
                rows.panel,
                memberships,
                levels=levels,
                signed=signed,
                method=config.recluster.completion,
                max_gap=config.max_gap,
                step=config.window,
                seed=seed,
                wanted=wanted,
            )
            release_freed()
            live = None
            if self.block.is_newest:
                live = fit_live_model(rows.panel, memberships, step=config.window, seed=seed)
        kept, fills = rows.take(wanted), Fills(*(array[wanted] for array in completion.fills))
        regimes = assign(model, kept.panel, completed=fills.values)
        labels = Labels(regimes.cluster, regimes.membership, density_labels(model, kept.panel, fills.values))
        part = write_part(folder, [fused_rows("settled", kept.panel, kept.texts, fills, labels)])
        return Settled(part, regimes.statistics, completion.quality, live)
