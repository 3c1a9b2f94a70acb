"""LangChain's own suites."""

import pytest
from langchain_tests import integration_tests, unit_tests

from langchain_colpali import ColPaliPageTool, ColPaliRetriever, ColPaliSearchTool


class Shared:
    @pytest.fixture(autouse=True)
    def _index(self, library):
        self.index = library


class TestRetriever(Shared, integration_tests.RetrieversIntegrationTests):
    retriever_constructor = ColPaliRetriever
    retriever_query_example = "12"

    @property
    def retriever_constructor_params(self):
        return {"index": self.index}


class Tool(Shared):
    tool_constructor = ColPaliSearchTool

    @property
    def tool_constructor_params(self):
        return {"retriever": ColPaliRetriever(index=self.index)}

    @property
    def tool_invoke_params_example(self):
        return {"query": "12"}


class TestToolUnit(Tool, unit_tests.ToolsUnitTests):
    pass


class TestToolIntegration(Tool, integration_tests.ToolsIntegrationTests):
    pass


class PageTool(Tool):
    tool_constructor = ColPaliPageTool

    @property
    def tool_invoke_params_example(self):
        return {"file_name": "old.pdf", "page_number": 2}


class TestPageToolUnit(PageTool, unit_tests.ToolsUnitTests):
    pass


class TestPageToolIntegration(PageTool, integration_tests.ToolsIntegrationTests):
    pass
