import base64

import pytest
from e2b_code_interpreter import Sandbox

DRAW = {
    "r": "cat(runif(1))",
    "java": """var cards = new ArrayList<Integer>();
        for (int i = 0; i < 30; i++) cards.add(i);
        Collections.shuffle(cards);
        System.out.print(Math.random() + " " + ThreadLocalRandom.current().nextLong() + " "
            + new Random().nextLong() + " " + new SplittableRandom().nextLong() + " "
            + UUID.randomUUID() + " " + cards.hashCode());""",
}
SHOW = {
    "r": 'cat(x, Sys.getenv("A"))',
    "java": 'System.out.print(x + " " + System.getenv("A"));',
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(envs={"A": "own"}, timeout=1200, allow_internet_access=False) as created:
        printed(created, "x <- 21", "r")
        printed(created, "int x = 21;", "java")
        yield created


def printed(sandbox, code, language, **options):
    cell = sandbox.run_code(code, language=language, **options)
    assert (cell.error, cell.logs.stderr) == (None, [])
    return "".join(cell.logs.stdout)


def test_results_and_errors(sandbox):
    assert sandbox.run_code("x * 2", language="r").results[0].text == "[1] 42"
    assert sandbox.run_code("x * 2", language="java").text == "42"
    assert "no such luck" in sandbox.run_code('stop("no such luck")', language="r").error.value
    assert "by zero" in sandbox.run_code("1 / 0", language="java").error.value
    assert "incompatible" in sandbox.run_code('int y = "a";', language="java").error.traceback


@pytest.mark.parametrize(
    "code",
    ["plot(cars)", "library(ggplot2); ggplot(cars, aes(speed, dist)) + geom_point()"],
)
def test_r_plots(sandbox, code):
    cell = sandbox.run_code(code, language="r")
    assert base64.b64decode(cell.results[0].png).startswith(b"\x89PNG")


@pytest.mark.parametrize("language", SHOW)
def test_variables_of_one_cell(sandbox, language):
    value = 'é "\\u0041" \U0001f600\n%s'
    assert printed(sandbox, SHOW[language], language, envs={"A": value}) == f"21 {value}"
    assert printed(sandbox, SHOW[language], language) == "21 own"


def test_java_shows_what_its_threads_print(sandbox):
    code = """new Thread(() -> {
        java.util.concurrent.locks.LockSupport.parkNanos(500_000_000);
        System.out.println("late");
    }).start();"""
    assert printed(sandbox, code, "java", envs={"SKERRY_LINGER_SECONDS": "20"}) == "late\n"


def test_java_has_variables_as_properties(sandbox):
    code = 'System.out.print(System.getProperty("A") + System.getProperty("B"));'
    assert printed(sandbox, code, "java", envs={"B": "!"}) == "own!"
    assert printed(sandbox, code, "java") == "ownnull"


def test_forks_have_the_state_and_their_own_randomness(sandbox):
    for language, code in DRAW.items():
        printed(sandbox, code, language)
    first, second = sandbox.fork(count=2, timeout=600, request_timeout=300)
    with first, second:
        first.pause(request_timeout=300)
        first.connect()
        drawn = []
        for copy in sandbox, first, second:
            for language, code in DRAW.items():
                assert printed(copy, SHOW[language], language) == "21 own"
                drawn += printed(copy, code, language).split()
        assert len(set(drawn)) == len(drawn) == 21


def test_compilers(sandbox):
    sandbox.commands.run("echo 'int main() { return 0; }' >a.c && cc a.c && ./a.out")
