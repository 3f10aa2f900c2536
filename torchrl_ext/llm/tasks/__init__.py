"""Tasks for language models: prompts, and a function that scores the replies."""

from torchrl_ext.llm.tasks.answers import final_number, same_answer
from torchrl_ext.llm.tasks.task import Message, Problem, Task, make_task

__all__ = ["Message", "Problem", "Task", "final_number", "make_task", "same_answer"]
