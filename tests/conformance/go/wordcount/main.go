// Wordcount runs a small pipeline from its staged binary and checks its output and its metrics.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/testing/passert"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"
)

const namespace = "wordcount"

var (
	wordsSeen = beam.NewCounter(namespace, "words")
	workerPID = beam.NewGauge(namespace, "pid")
)

func init() {
	register.Function3x0(split)
	register.Function2x1(format)
	register.Emitter1[string]()
}

func split(ctx context.Context, line string, emit func(string)) {
	workerPID.Set(ctx, int64(os.Getpid()))
	for word := range strings.FieldsSeq(line) {
		wordsSeen.Inc(ctx, 1)
		emit(word)
	}
}

func format(word string, count int) string {
	return fmt.Sprintf("%s: %d", word, count)
}

func run(ctx context.Context) error {
	p, s := beam.NewPipelineWithRoot()
	words := beam.ParDo(s, split, beam.Create(s, "to be or", "not to be"))
	passert.Equals(s, beam.ParDo(s, format, stats.Count(s, words)), "to: 2", "be: 2", "or: 1", "not: 1")

	result, err := universal.Execute(ctx, p)
	if err != nil {
		return err
	}
	metrics := result.Metrics().Query(func(metric beam.MetricResult) bool { return metric.Namespace() == namespace })
	if counters := metrics.Counters(); len(counters) != 1 || counters[0].Committed != 6 {
		return fmt.Errorf("want one counter of 6 words, got %+v", counters)
	}
	if gauges := metrics.Gauges(); len(gauges) != 1 || gauges[0].Committed.Value == int64(os.Getpid()) {
		return fmt.Errorf("want one gauge with the id of a process other than %d, got %+v", os.Getpid(), gauges)
	}
	return nil
}

func main() {
	flag.Parse()
	beam.Init()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
