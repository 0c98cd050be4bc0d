package skerry_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

// This loads data once, and goes on from there in three copies.
func Example() {
	ctx := context.Background()
	client := skerry.New(os.Getenv("E2B_API_URL"), os.Getenv("E2B_API_KEY"))
	defer client.Close()

	sandbox, err := client.Create(ctx, skerry.CreateOptions{Timeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	if err := sandbox.Upload(ctx, "data.csv", strings.NewReader("y\n1\n4\n9\n")); err != nil {
		log.Fatal(err)
	}
	if _, err := sandbox.RunCode(ctx, "import pandas; frame = pandas.read_csv('data.csv')"); err != nil {
		log.Fatal(err)
	}
	children, err := sandbox.Fork(ctx, 3, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	for i, child := range children {
		if child.Err != nil {
			log.Fatal(child.Err)
		}
		result, err := child.RunCode(ctx, fmt.Sprintf("int(frame.y[%d])", i))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Value)
	}
	// All four end at their timeout, or at Kill.
}

var sandbox *skerry.Sandbox

func ExampleSandbox_Exec() {
	exit, err := sandbox.Exec(context.Background(),
		skerry.CommandOptions{Args: []string{"sort", "-r"}, Timeout: time.Minute},
		skerry.Stdio{In: strings.NewReader("a\nb\n"), Out: os.Stdout, Err: os.Stderr})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(exit.Code)
}

func ExampleSandbox_StreamCell() {
	cell := skerry.Cell{Code: "print('drawing'); frame.plot();"}
	for out, err := range sandbox.StreamCell(context.Background(), cell) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(out.Stdout)
		if out.Result != nil && out.Result.PNG != nil {
			fmt.Println("a plot of", len(out.Result.PNG), "bytes")
		}
	}
}
