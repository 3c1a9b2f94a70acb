"""One call's messages, from the core's prompt or from the user's own templates."""

from llama_index.core.base.llms.types import TextBlock
from llama_index.core.llms import LLM, ChatMessage, MessageRole
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate
from PIL import Image

from colpali_rag import InputError, TextPart
from colpali_rag.adapters import PromptLayout, PromptOptions
from llamaindex_colpali.modes import Call
from llamaindex_colpali.nodes import to_blocks

_REFINING = "An answer from other pages follows. Improve it with these pages, or repeat it. Keep its citations."
_JOINING = "Join these answers, each from some of the pages, into one. Keep their citations as they are."
_VARIABLES = {
    "text_qa_template": ("context_str", "query_str"),
    "refine_template": ("context_msg", "query_str", "existing_answer"),
    "summary_template": ("context_str", "query_str"),
}


class Templates:
    """A synthesizer's templates by name. One that the user has not set only shows what the core's prompt says."""

    def __init__(self, options: PromptOptions) -> None:
        self._options = options
        self._layout = PromptLayout(**options)
        opening = f"{self._layout.instructions}\n\n" if self._layout.instructions else ""
        self._defaults: dict[str, BasePromptTemplate] = {
            "text_qa_template": PromptTemplate(opening + "{context_str}\n\nQuestion: {query_str}"),
            "refine_template": PromptTemplate(
                f"{opening}{{context_msg}}\n\n{_REFINING}\n{{existing_answer}}\n\nQuestion: {{query_str}}"
            ),
            "summary_template": PromptTemplate(_JOINING + "\n\n{context_str}\n\nQuestion: {query_str}"),
        }
        self._own: dict[str, BasePromptTemplate] = {}

    def current(self) -> dict[str, BasePromptTemplate]:
        return self._defaults | self._own

    def set(self, name: str, template: object) -> None:
        if not isinstance(template, BasePromptTemplate):
            raise InputError(f"{name} is a PromptTemplate or a ChatPromptTemplate, not a {type(template).__name__}.")
        filled = {*template.kwargs, *(template.function_mappings or ())}
        renamed = template.template_var_mappings or {}
        known = {renamed.get(each, each) for each in (*_VARIABLES[name], *filled)}
        if unknown := sorted(set(template.template_vars) - known):
            raise InputError(f"{name} has {unknown}, which nothing fills. It gets {', '.join(_VARIABLES[name])}.")
        if template is not self._defaults[name]:
            self._own[name] = template

    def messages(self, call: Call, question: str | Image.Image, llm: LLM) -> list[ChatMessage]:
        name = "text_qa_template" if call.to_refine is None else "refine_template"
        if call.to_join:
            name = "summary_template"
        # A user's wording should hold in every call, so their main template stands in for the others.
        template = self._own.get(name) or self._own.get("text_qa_template") or self._own.get("summary_template")
        earlier = None
        if name not in self._own and name != "text_qa_template":
            earlier = "\n\n".join([_JOINING, *call.to_join] if call.to_join else [_REFINING, str(call.to_refine)])

        if template is None:
            parts = self._layout.parts(question, call.contexts, note=earlier, first_number=call.first_number)
            return [ChatMessage(role="user", blocks=to_blocks(parts))]

        values = self._layout.for_template(question, call.contexts, call.first_number)
        context = "\n\n".join(filter(None, [values.context, *([earlier] if earlier else call.to_join)]))
        *before, last = template.format_messages(
            llm=llm, context_str=context, context_msg=context, query_str=values.question, existing_answer=call.to_refine
        )
        instructions = self._options.get("instructions")
        blocks = to_blocks([*([TextPart(instructions)] if instructions else []), *values.parts])
        if last.role == MessageRole.USER:
            return [*before, ChatMessage(role="user", blocks=[*blocks, *last.blocks])]
        return [*before, last, ChatMessage(role="user", blocks=blocks or [TextBlock(text=values.question)])]
