package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func work(worker int, totals chan<- int) {
	runtime.LockOSThread()
	total := 0
	for turn := 0; turn < 100; turn++ {
		directory := fmt.Sprintf("app/%d-%d", worker, turn)
		check(os.Mkdir(directory, 0o755))
		check(os.WriteFile(directory+"/draft", []byte(directory), 0o644))
		check(os.Rename(directory+"/draft", directory+"/final"))
		content, err := os.ReadFile(directory + "/final")
		check(err)
		total += len(content)
		check(os.RemoveAll(directory))
	}
	totals <- total
}

func main() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
	go func() {
		for range time.Tick(time.Millisecond) {
			check(syscall.Kill(os.Getpid(), syscall.SIGUSR1))
			// A collection stops each running thread with a signal.
			runtime.GC()
		}
	}()
	totals, sum := make(chan int), 0
	for worker := 0; worker < 16; worker++ {
		go work(worker, totals)
	}
	for worker := 0; worker < 16; worker++ {
		sum += <-totals
	}
	fmt.Println(sum)
}
