// Command test262 runs a sample of TC39's conformance tests as cells of the template isolate-js, through the API.
// It finds the deployment in E2B_API_URL and E2B_API_KEY.
//
//	go run ./tools/test/test262 -every 20 PATH/TO/test262
package main

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	skerry "skerry.dev/skerry/sdk/go"
)

// sampled are the suite's folders for ECMAScript itself. The others are for Intl, and for tests that are not reviewed.
var sampled = []string{"test/annexB", "test/built-ins", "test/language"}

func main() {
	log.SetFlags(0)
	every := flag.Int("every", 20, "run each `N`th test, in the order of their paths")
	parallel := flag.Int("parallel", 4, "how many tests run at once")
	flag.Parse()
	if flag.NArg() != 1 || *every < 1 || *parallel < 1 {
		log.Fatal("usage: test262 [-every N] [-parallel N] FOLDER")
	}
	if os.Getenv("E2B_API_URL") == "" {
		log.Fatal("E2B_API_URL is not set; source the env file of `skerry dev`")
	}
	s := suite{files: os.DirFS(flag.Arg(0)), client: skerry.New(os.Getenv("E2B_API_URL"), os.Getenv("E2B_API_KEY"))}
	if err := s.runSample(context.Background(), *every, *parallel); err != nil {
		log.Fatal(err)
	}
}

func (s suite) runSample(ctx context.Context, every, parallel int) error {
	all, err := s.list()
	if err != nil {
		return err
	}
	var sample []string
	for chunk := range slices.Chunk(all, every) {
		sample = append(sample, chunk[0])
	}
	failures := make([]string, len(sample))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, name := range sample {
		group.Go(func() (err error) {
			if failures[i], err = s.run(ctx, name); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	report(sample, failures)
	fmt.Printf("The sample is one in %d of %d tests.\n", every, len(all))
	return nil
}

func (s suite) list() ([]string, error) {
	var names []string
	for _, folder := range sampled {
		err := fs.WalkDir(s.files, folder, func(name string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(name, ".js") && !strings.Contains(name, "_FIXTURE") {
				names = append(names, name)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	return names, nil
}

// report prints each failure, and then the counts. A test has passed if its failure is empty.
func report(names, failures []string) {
	passed, run := map[string]int{}, map[string]int{}
	for i, name := range names {
		for _, group := range []string{"all", strings.Split(name, "/")[1]} {
			run[group]++
			if failures[i] == "" {
				passed[group]++
			}
		}
		if failures[i] != "" {
			fmt.Printf("FAIL %s: %.200q\n", name, failures[i])
		}
	}
	for _, group := range slices.Sorted(maps.Keys(run)) {
		fmt.Printf("%-10s %5d of %5d pass\n", group, passed[group], run[group])
	}
}
