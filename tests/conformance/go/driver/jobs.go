package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
)

// testJobs finds and steers the jobs of one test, which the suite names after it.
type testJobs struct {
	service jobpb.JobServiceClient
	prefix  string
}

func jobsOf(service jobpb.JobServiceClient, test string) testJobs {
	return testJobs{service, "go-" + strings.ToLower(test) + "-"}
}

func (t testJobs) list(ctx context.Context) ([]*jobpb.JobInfo, error) {
	response, err := t.service.GetJobs(ctx, &jobpb.GetJobsRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing jobs: %w", err)
	}
	var jobs []*jobpb.JobInfo
	for _, job := range response.GetJobInfo() {
		if strings.HasPrefix(job.GetJobName(), t.prefix) {
			jobs = append(jobs, job)
		}
	}
	return jobs, nil
}

// awaitRunning returns the id of the first job to run. The job service has no stream of new jobs, so it polls.
func (t testJobs) awaitRunning(ctx context.Context) (string, error) {
	for {
		jobs, err := t.list(ctx)
		if err != nil {
			return "", err
		}
		for _, job := range jobs {
			if job.GetState() == jobpb.JobState_RUNNING {
				return job.GetJobId(), nil
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// drainAfter drains the test's job once a worker has logged the given text.
func (t testJobs) drainAfter(ctx context.Context, text string) error {
	id, err := t.awaitRunning(ctx)
	if err != nil {
		return err
	}
	messages, err := t.service.GetMessageStream(ctx, &jobpb.JobMessagesRequest{JobId: id})
	if err != nil {
		return err
	}
	for {
		message, err := messages.Recv()
		if err != nil {
			return fmt.Errorf("waiting for a worker to log %q: %w", text, err)
		}
		if strings.Contains(message.GetMessageResponse().GetMessageText(), text) {
			_, err := t.service.Drain(ctx, &jobpb.DrainJobRequest{JobId: id})
			return err
		}
	}
}

// checkEnded fails unless the test ran a job and all its jobs ended in the given state. The SDK alone cannot tell:
// it takes a cancelled job, or a message stream that just ends, for a success.
func (t testJobs) checkEnded(ctx context.Context, want jobpb.JobState_Enum) error {
	jobs, err := t.list(ctx)
	if err != nil {
		return err
	}
	if len(jobs) == 0 {
		return fmt.Errorf("no job named %s* reached the service", t.prefix)
	}
	for _, job := range jobs {
		if job.GetState() != want {
			return fmt.Errorf("job %s is %v, want %v", job.GetJobId(), job.GetState(), want)
		}
	}
	return nil
}

// cancelRunning ends the jobs that a failed test left behind.
func (t testJobs) cancelRunning(ctx context.Context) error {
	jobs, err := t.list(ctx)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		switch job.GetState() {
		case jobpb.JobState_STARTING, jobpb.JobState_RUNNING, jobpb.JobState_DRAINING:
			if _, err := t.service.Cancel(ctx, &jobpb.CancelJobRequest{JobId: job.GetJobId()}); err != nil {
				return err
			}
		}
	}
	return nil
}
