"""One measurement of BenchMARL, with each copy of the env in a process of its own."""

from clock import answer
from side_benchmarl import measure

if __name__ == "__main__":
    answer(measure=lambda job: measure(job, parallel=True))
