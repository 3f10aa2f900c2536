"""One measurement of BenchMARL, with each copy of the env in a process of its own."""

from clock import Job, hand_back
from side_benchmarl import measure

if __name__ == "__main__":
    hand_back(measure(Job.read(), parallel=True))
