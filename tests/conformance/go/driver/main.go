// Driver runs the tests of a compiled Beam integration suite against a job service, each in a process of its own.
//
// It prints a line per test, in the form that ci/suite.sh describes. Arguments after the flags go to every test.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

var (
	suite      = flag.String("suite", "", "the test binary")
	endpoint   = flag.String("endpoint", "", "HOST:PORT of the job service")
	mode       = flag.String("mode", "", "the name of this run, in exclusions and results")
	sample     = flag.String("sample", "", "a second expression that names must match")
	pattern    = flag.String("pattern", "", "run the tests whose names contain a match of this expression")
	exclusions = flag.String("exclusions", "", "file of tests to leave out: a mode, a name and a reason on each line")
	failures   = flag.String("failures", "", "directory for the output of failed tests")
	timeout    = flag.Duration("timeout", 2*time.Minute, "time allowed for one test")
	parallel   = flag.Int("parallel", 3, "tests that run at once")
)

// The suite's test of draining never ends unless it is drained from outside. Its source logs each claim.
const (
	drainTest = "TestDrain"
	drainCue  = "Claimed position"
)

// grace is the time allowed for clearing up after a failed test.
const grace = 10 * time.Second

// runTest returns the test's output, and an error unless it really ran and passed.
func runTest(test string, jobs testJobs) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), *timeout, fmt.Errorf("timed out after %v", *timeout))
	defer cancel()
	group, groupCtx := errgroup.WithContext(ctx)

	want := jobpb.JobState_DONE
	if test == drainTest {
		want = jobpb.JobState_DRAINED
		group.Go(func() error { return jobs.drainAfter(groupCtx, drainCue) })
	}
	var output []byte
	group.Go(func() (err error) {
		// The suite has a skip list for each runner that it knows, but none for the name "universal".
		args := append([]string{
			"-test.v", "-test.run=^" + test + "$", "--runner=universal", "--endpoint=" + *endpoint,
			"--job_name=" + jobs.prefix,
		}, flag.Args()...)
		command := exec.CommandContext(groupCtx, *suite, args...)
		// On this signal, a Go program prints its goroutines before it exits.
		command.Cancel = func() error { return command.Process.Signal(syscall.SIGQUIT) }
		command.WaitDelay = grace
		output, err = command.CombinedOutput()
		return err
	})
	if err := group.Wait(); err != nil {
		cleanup, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		return output, errors.Join(context.Cause(ctx), err, jobs.cancelRunning(cleanup))
	}
	if bytes.Contains(output, []byte("--- SKIP")) {
		return output, errors.New("the suite skipped this test")
	}
	return output, jobs.checkEnded(ctx, want)
}

func selectTests() ([]string, error) {
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return nil, err
	}
	sampled, err := regexp.Compile(*sample)
	if err != nil {
		return nil, err
	}
	listing, err := exec.Command(*suite, "-test.list=^Test").Output()
	if err != nil {
		return nil, fmt.Errorf("listing the tests of %s: %w", *suite, err)
	}
	var tests []string
	for test := range strings.FieldsSeq(string(listing)) {
		if wanted.MatchString(test) && sampled.MatchString(test) {
			tests = append(tests, test)
		}
	}
	return tests, nil
}

// readExclusions maps each test that is excluded in this mode to its reason.
func readExclusions() (map[string]string, error) {
	text, err := os.ReadFile(*exclusions)
	if err != nil {
		return nil, err
	}
	reasons := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) < 3 {
			return nil, fmt.Errorf("%s: want MODE TEST REASON, got %q", *exclusions, line)
		}
		if fields[0] == *mode || fields[0] == "all" {
			reasons[fields[1]] = strings.Join(fields[2:], " ")
		}
	}
	return reasons, nil
}

// complaint matches what a test reports through testing.T, with the indented lines that continue it.
var complaint = regexp.MustCompile(`(?m)^ +\w+\.go:\d+: (.*(?:\n {8}.*)*)`)

// cause puts the reason for a failure on one line.
func cause(failure error, output []byte) string {
	text := failure.Error()
	if match := complaint.FindSubmatch(output); match != nil {
		text = string(match[1])
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}

func run() error {
	tests, err := selectTests()
	if err != nil {
		return err
	}
	reasons, err := readExclusions()
	if err != nil {
		return err
	}
	connection, err := grpc.NewClient(*endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	service := jobpb.NewJobServiceClient(connection)

	var group errgroup.Group
	group.SetLimit(*parallel)
	for _, test := range tests {
		group.Go(func() error {
			if reason, excluded := reasons[test]; excluded {
				fmt.Println("SKIP", *mode, test, reason)
				return nil
			}
			start := time.Now()
			output, failure := runTest(test, jobsOf(service, test))
			elapsed := fmt.Sprintf("%.1fs", time.Since(start).Seconds())
			if failure == nil {
				fmt.Println("PASS", *mode, test, elapsed)
				return nil
			}
			fmt.Println("FAIL", *mode, test, elapsed, cause(failure, output))
			report := fmt.Appendf(nil, "%v\n\n%s", failure, output)
			return os.WriteFile(filepath.Join(*failures, *mode+"-"+test+".txt"), report, 0o644)
		})
	}
	return group.Wait()
}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
