"""The probabilities of a careers model's occupations for people's jobs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from metier.careers.people import HeldJob, Person
from metier.careers.ranks import keep_top_k
from metier.careers.resolver import OccupationResolver
from metier.coding.batches import map_chunks
from metier.coding.inputs import build_jobs
from metier.coding.predictions import Status
from metier.scorers.subword import SubwordModel
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

_KEPT_OCCUPATION_COUNT = 48
_SOC_CODE_LENGTH = 7


class JobCoder:
    """Codes jobs by their code or official title, and otherwise with the resolver's coder.

    Args:
        taxonomy: The model's taxonomy.
        codes: The model's occupations, in matrix order.
        resolver: The model's resolver.
    """

    def __init__(self, taxonomy: Taxonomy, codes: list[str], resolver: OccupationResolver) -> None:
        self._taxonomy = taxonomy
        self._resolver = resolver
        ancestors = taxonomy.ancestors[:, [taxonomy.get_node_index(code) for code in codes]]
        occupations = np.broadcast_to(np.arange(len(codes)), ancestors.shape)
        entries = (np.ones(ancestors.size, np.float32), (ancestors.ravel(), occupations.ravel()))
        # The last row is empty, and stands for an unknown code.
        members = sparse.csr_array(entries, (taxonomy.nodes.height + 1, len(codes))).sign()
        self._node_members = sparse.csr_array(members.multiply(1 / members.sum(axis=1).clip(min=1)[:, None]))

    @cached_property
    def log_prior(self) -> np.ndarray:
        """The coder's bias towards each occupation, which rises with how common it is."""
        scorer = self._resolver.coder.scorer
        if not isinstance(scorer, SubwordModel):
            return np.zeros(self._node_members.shape[1], np.float32)
        return (scorer.bias - scorer.bias.mean()) @ self._coder_members

    def code_jobs(self, jobs: Sequence[HeldJob]) -> sparse.csr_array:
        """Return the (job, occupation) probabilities. A row sums to 0 if the job is not recognised."""
        distinct_jobs = list(dict.fromkeys(jobs))
        codes = self._resolver.look_up_codes({job.code for job in distinct_jobs})
        # Beside a description, an official title is as ambiguous as any other.
        codes |= self._resolver.look_up_codes({job.title for job in distinct_jobs if not job.description})
        exact_codes = [
            codes.get(job.code) or (not job.description and codes.get(job.title)) for job in distinct_jobs
        ]
        nodes = [self._taxonomy.get_node_index(code) if code else -1 for code in exact_codes]
        probabilities = self._node_members[nodes]
        rows = {job: row for row, job in enumerate(distinct_jobs)}
        text_jobs = [job for job, node in zip(distinct_jobs, nodes, strict=True) if node < 0 and any(job[:2])]
        if text_jobs:
            probabilities = sparse.vstack(
                [probabilities, *map_chunks(self._code_texts, _build_texts(text_jobs))], "csr"
            )
            rows |= {job: row for row, job in enumerate(text_jobs, len(distinct_jobs))}
        return probabilities[[rows[job] for job in jobs]]

    def code_chunk(self, jobs: Sequence[HeldJob]) -> np.ndarray:
        """Return the (job, occupation) probabilities of a few jobs' text, including the smallest."""
        return self._compute_probabilities(_build_texts(jobs)) @ self._coder_members

    def code_histories(self, people: Sequence[Person]) -> tuple[sparse.csr_array, list[list[int]]]:
        """Return the probabilities of all jobs, and the rows of each person's recognised jobs."""
        probabilities = self.code_jobs([job for person in people for job in person.jobs])
        is_recognized = np.diff(probabilities.indptr) > 0
        stops = np.cumsum([len(person.jobs) for person in people])
        job_rows = [
            [row for row in range(stop - len(person.jobs), stop) if is_recognized[row]]
            for person, stop in zip(people, stops, strict=True)
        ]
        return probabilities, job_rows

    @cached_property
    def _coder_members(self) -> sparse.csr_array:
        """The model's occupations for each of the coder's. An edition of SOC may lack O*NET's last level."""
        taxonomy = self._resolver.coder.taxonomy
        nodes = []
        for code in taxonomy.nodes["code"].gather(taxonomy.occupations):
            code = code if code in self._taxonomy else code[:_SOC_CODE_LENGTH]
            nodes.append(self._taxonomy.get_node_index(code) if code in self._taxonomy else -1)
        return self._node_members[nodes]

    def _code_texts(self, jobs: Jobs, _start: int) -> sparse.csr_array:
        return keep_top_k(self._compute_probabilities(jobs), _KEPT_OCCUPATION_COUNT) @ self._coder_members

    def _compute_probabilities(self, jobs: Jobs) -> np.ndarray:
        hierarchy, statuses = self._resolver.coder.compute_probabilities(jobs)
        return (hierarchy.odds * (hierarchy.scale * (statuses == Status.coded))).T.astype(np.float32)


def _build_texts(jobs: Sequence[HeldJob]) -> Jobs:
    return build_jobs([job.title for job in jobs], [job.description for job in jobs])
