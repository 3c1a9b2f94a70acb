"""Fill a user's own prompt, and put the pages' images in it."""

from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate

from colpali_rag import InputError, TextPart
from colpali_rag.adapters import PromptLayout, PromptOptions, as_context, unique_contexts
from langchain_colpali.documents import to_content

Template = BasePromptTemplate[Any]


def check_template(prompt: object) -> None:
    if not isinstance(prompt, BasePromptTemplate):
        raise InputError(f"prompt is a ChatPromptTemplate or a PromptTemplate, not a {type(prompt).__name__}.")
    if "context" not in prompt.input_variables:
        raise InputError("The prompt needs a {context}, which is where the pages are listed.")


def filled(prompt: Template, inputs: dict[str, Any], options: PromptOptions) -> list[BaseMessage]:
    contexts = [as_context(each) for each in unique_contexts(inputs["context"])]
    question = inputs.get("input", inputs.get("question", ""))
    values = PromptLayout(**options).for_template(question, contexts)

    variables = {**inputs, "context": values.context, "input": values.question}
    if "input" not in inputs or "question" not in inputs:
        variables["question"] = values.question
    variables["chat_history"] = inputs.get("chat_history") or []
    wanted = {*prompt.input_variables, *prompt.optional_variables, *inputs}
    messages = prompt.invoke({name: value for name, value in variables.items() if name in wanted}).to_messages()

    instructions = options.get("instructions")
    pages = to_content([*([TextPart(instructions)] if instructions else []), *values.parts])
    if not pages:
        return messages
    if not isinstance(messages[-1], HumanMessage):
        return [*messages, HumanMessage(pages)]
    own = messages[-1].content
    content = [*pages, *([{"type": "text", "text": own}] if isinstance(own, str) else own)]
    return [*messages[:-1], messages[-1].model_copy(update={"content": content})]
