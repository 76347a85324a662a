import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import java.util.stream.Collectors;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/**
 * Runs one workload for each line of input. It answers with a line of elapsed nanoseconds and the
 * most holders seen at once, then a line of waits for each client.
 */
public class Curator {
    final String path, names;
    final int clients, tasksEach;
    final long holdMillis, millis;
    final boolean drain;
    final AtomicInteger inside = new AtomicInteger(), mostInside = new AtomicInteger();
    final CountDownLatch go = new CountDownLatch(1);
    volatile long start;

    Curator(Scanner line) {
        path = line.next();
        clients = line.nextInt();
        tasksEach = line.nextInt();
        names = line.next();
        holdMillis = line.nextLong();
        drain = line.nextBoolean();
        millis = line.nextLong();
    }

    public static void main(String[] arguments) throws Exception {
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            new Curator(new Scanner(input.nextLine())).run(arguments[0]);
        }
    }

    void run(String server) throws Exception {
        var connected = new ArrayList<CuratorFramework>();
        for (int i = 0; i <= clients; i++) {
            var client = CuratorFrameworkFactory.newClient(server, 10_000, 5_000, new RetryNTimes(3, 100));
            client.start();
            client.blockUntilConnected();
            connected.add(client);
        }
        var threads = Executors.newCachedThreadPool();
        var tasks = new ArrayList<Future<List<Long>>>();
        for (int i = 0; i < clients * tasksEach; i++) {
            int id = i;
            tasks.add(threads.submit(() -> repeat(connected.get(id / tasksEach), id)));
        }
        if (drain) {
            var gate = new InterProcessMutex(connected.get(clients), path);
            gate.acquire();
            inside.incrementAndGet();
            go.countDown();
            Thread.sleep(millis);
            inside.decrementAndGet();
            start = System.nanoTime();
            gate.release();
        } else {
            start = System.nanoTime();
            go.countDown();
        }
        var waits = new ArrayList<List<Long>>();
        for (var task : tasks) {
            waits.add(task.get());
        }
        long elapsed = System.nanoTime() - start;
        threads.shutdown();
        connected.forEach(CuratorFramework::close);
        System.out.println(elapsed + " " + mostInside.get());
        for (int i = 0; i < clients; i++) {
            var own = waits.subList(i * tasksEach, (i + 1) * tasksEach).stream().flatMap(List::stream);
            System.out.println(own.map(String::valueOf).collect(Collectors.joining(" ")));
        }
    }

    List<Long> repeat(CuratorFramework client, int id) throws Exception {
        var waits = new ArrayList<Long>();
        var mutex = new InterProcessMutex(client, names.equals("Same") ? path : path + "-" + id);
        go.await();
        do {
            if (names.equals("Fresh")) {
                mutex = new InterProcessMutex(client, path + "-" + id + "-" + waits.size());
            }
            long asked = System.nanoTime();
            mutex.acquire();
            waits.add(System.nanoTime() - Math.max(asked, start));
            if (names.equals("Same")) {
                mostInside.accumulateAndGet(inside.incrementAndGet(), Math::max);
                Thread.sleep(holdMillis);
                inside.decrementAndGet();
            }
            mutex.release();
        } while (!drain && System.nanoTime() - start < millis * 1_000_000);
        return waits;
    }
}
