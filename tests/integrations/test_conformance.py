import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite

from tests.integrations.engine import Engine


class TestPydanticAiSuite(DurableEngineSuite):
    """No cell is declared, so each has to be supported."""

    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine()
