package interp

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// A generatorCase makes a generator named g, and says whether a restore changes what it draws next.
type generatorCase struct {
	setup, draw string
	reseeded    bool
}

// checkGenerators compares what a cell draws after a reseed with what a forked process, which
// stands for a clone that missed it, has drawn before.
func checkGenerators(f *fixture, imports string, cases []generatorCase) {
	f.expect(imports+`
import copy, os, pickle, warnings
warnings.simplefilter("ignore")
def peek(draw):
    reader, writer = os.pipe()
    state = __import__("random").getstate()
    if os.fork() == 0:
        __import__("random").setstate(state)  # which Python reseeds in a child
        os.write(writer, repr(draw()).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as drawn:
        return drawn.read(), os.wait()[1]`, "")
	for _, c := range cases {
		f.expect(c.setup+"\npass", "")
		for round := range 2 { // a clone can be cloned
			f.expect(fmt.Sprintf("before = peek(lambda: %s); assert before[0]", c.draw), "")
			f.must(f.Reseed(f.Context()))
			got := f.run(fmt.Sprintf("print(repr(%s) != before[0], end='')", c.draw))
			if got.stdout != "True" && got.stdout != "False" || (got.stdout == "True") != c.reseeded {
				f.Errorf("%s, in round %d: want reseeded %v, got %+v", c.setup, round, c.reseeded, got)
			}
		}
	}
}

const ownAlgorithm = `
class Own(random.Random):
    def seed(self, a=None):
        self.n = int.from_bytes(os.urandom(8)) if a is None else a
    def random(self):
        self.n += 1
        return self.n
`

var standardCases = []generatorCase{
	{"g = random.Random()", "g.random()", true},
	{"g = random.Random(); g.gauss()", "g.gauss()", true},
	{"g = copy.deepcopy(random.Random())", "g.random()", true},
	{"g = random.Random(1); g.seed()", "g.random()", true},
	{"class Sub(random.Random): __hash__ = None\ng = Sub()", "g.random()", true},
	{ownAlgorithm + "g = Own()", "g.random()", true},
	{"g = Own(); g.seed(a=1)", "g.random()", false},
	{"g = random.Random(0)", "g.random()", false},
	{"g = random.Random(); g.seed(1)", "g.random()", false},
	{"g = copy.deepcopy(random.Random(1))", "g.random()", false},
	{"g = pickle.loads(pickle.dumps(random.Random()))", "g.random()", false},
	{"saved = random.getstate(); random.seed(1); random.setstate(saved)", "random.random()", true},
	{"random.setstate(random.Random(1).getstate())", "random.random()", false},
}

var numpyCases = []generatorCase{
	{"g = r.default_rng()", "g.random()", true},
	{"g = r.default_rng(); g.integers(9, dtype='uint32')", "g.integers(2**32, dtype='uint32')", true},
	{"g = r.default_rng().random", "g()", true},
	{"g = copy.deepcopy(r.default_rng())", "g.random()", true},
	{"g = r.default_rng().spawn(40)", "g[39].random()", true},
	{"g = r.default_rng()", "g.spawn(1)[0].random()", true},
	{"g = r.SeedSequence()", "r.default_rng(g.spawn(1)[0]).random()", true},
	{"g = r.PCG64DXSM()", "g.random_raw()", true},
	{"g = r.Philox()", "g.random_raw()", true},
	{"g = r.SFC64()", "g.random_raw()", true},
	{"parent = r.PCG64(); g = parent.jumped()", "g.random_raw()", true},
	{"g = r.RandomState(); g.randn()", "g.randn()", true},
	{"g = r.default_rng(0)", "g.random()", false},
	{"g = r.default_rng(__import__('secrets').randbits(128))", "g.random()", false},
	{"g = r.default_rng(int(str(r.SeedSequence().entropy)))", "g.random()", false},
	{"g = r.SeedSequence(1)", "r.default_rng(g.spawn(1)[0]).random()", false},
	{"g = r.default_rng(); g.bit_generator.state = r.PCG64(1).state", "g.random()", false},
	{"g = r.Philox(1).jumped()", "g.random_raw()", false},
	{"g = r.RandomState(1)", "g.rand()", false},
	{"g = r.RandomState(); g.seed(1)", "g.rand()", false},
	{"g = copy.deepcopy(r.RandomState(1))", "g.rand()", false},
	{"r.randn()", "r.randn()", true},
	{"saved = r.get_state(); r.seed(1); r.set_state(saved)", "r.rand()", true},
	{"r.set_state(r.RandomState(1).get_state())", "r.rand()", false},
	{"r.seed()", "r.rand()", true},
	{"assert pickle.loads(pickle.dumps(r.seed)) is r.seed; r.seed(1)", "r.rand()", false},
}

var torchCases = []generatorCase{
	{"", "torch.rand(4).tolist()", true},
	{"with torch.random.fork_rng(): torch.manual_seed(1)", "torch.rand(4).tolist()", true},
	{"torch.manual_seed(1)", "torch.rand(4).tolist()", false},
	{"torch.seed()", "torch.rand(4).tolist()", true},
	{"g = torch.Generator()", "torch.rand(4, generator=g).tolist()", true},
	{"g = {'a': (torch.Generator(),)}; g['a'][0].seed()", "torch.rand(4, generator=g['a'][0]).tolist()", true},
	{"g = torch.Generator().manual_seed(2**63)", "torch.rand(4, generator=g).tolist()", false},
}

func TestOnlyUnseededGeneratorsAreReseeded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	checkGenerators(f, "import random", standardCases)
	checkGenerators(f, "import numpy.random as r", numpyCases)
}

func TestGeneratorsAfterAPreload(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.must(f.Preload(t.Context()))
	checkGenerators(f, "import numpy.random as r", []generatorCase{
		{"", "r.rand()", true},
		{"g = r.default_rng()", "g.random()", true},
		{"g = r.default_rng(1)", "g.random()", false},
	})
}

func TestWatchingGeneratorsHoldsNone(t *testing.T) {
	t.Parallel()
	newFixture(t).expect(`import random, sys, numpy.random
def churn():
    for _ in range(2000):
        random.Random().getstate(), numpy.random.default_rng()
    return sys.getallocatedblocks()
before = churn()
churn() - before < 100_000`, "True") // 2,000 states would be over a million
}

// This is too large for `make test`. SKERRY_TEST_TORCH is an environment with torch, numpy and ipykernel.
func TestGeneratorsOfTorchAndOfIPykernel(t *testing.T) {
	prefix := os.Getenv("SKERRY_TEST_TORCH")
	if prefix == "" {
		t.Skip("NOT run: SKERRY_TEST_TORCH names no environment with torch")
	}
	for _, language := range []string{"python", "python3"} {
		t.Run(language, func(t *testing.T) {
			f := newFixtureFor(t, language, func(c *Config) {
				c.Python = prefix + "/bin/python"
				c.Env = append(c.Env, "JUPYTER_PATH="+prefix+"/share/jupyter")
			})
			checkGenerators(f, "import torch", torchCases)
			checkGenerators(f, "import random", standardCases)
			checkGenerators(f, "import numpy.random as r", numpyCases)
			if names := f.run("print(list(globals()))").stdout; strings.Contains(names, "Generators") {
				t.Errorf("the user has our names: %s", names)
			}
		})
	}
}
