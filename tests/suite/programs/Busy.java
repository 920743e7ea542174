import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

public class Busy {
    static int work(int worker) throws Exception {
        int total = 0;
        for (int turn = 0; turn < 100; turn++) {
            Path directory = Files.createDirectory(Path.of("app", worker + "-" + turn));
            Path draft = Files.writeString(directory.resolve("draft"), directory.toString());
            Path saved = Files.move(draft, directory.resolve("final"));
            total += Files.readString(saved).length();
            Files.delete(saved);
            Files.delete(directory);
            if (turn % 50 == 0) {
                System.gc();
            }
        }
        return total;
    }

    public static void main(String[] arguments) throws Exception {
        var pool = Executors.newFixedThreadPool(16);
        var totals = new ArrayList<Future<Integer>>();
        for (int index = 0; index < 16; index++) {
            int worker = index;
            totals.add(pool.submit(() -> work(worker)));
        }
        pool.shutdown();
        int sum = new ProcessBuilder("true").start().waitFor();
        for (var total : totals) {
            sum += total.get();
        }
        System.out.println(sum);
    }
}
