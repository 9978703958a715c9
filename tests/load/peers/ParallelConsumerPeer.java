import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import io.confluent.parallelconsumer.reactor.ReactorProcessor;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/**
 * Confluent's Parallel Consumer, in key order. It is at least once by default, and here commits once a second.
 *
 * <p>Its buffer starts at twice the concurrency and grows slowly, which starves the threads, so it is set large.
 * Quick handlers get batches, which spare a hand-over for each record. Async ones run on its Reactor module, with no
 * hop to a scheduler, since they do not block.
 */
public class ParallelConsumerPeer {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final byte START = '0', END = '1';
    private static ByteBuffer trace;

    public static void main(String[] arguments) throws IOException {
        JsonNode job = JSON.readTree(System.getenv("LOADTEST_JOB"));
        String mode = arguments[0], work = job.get("work").asText();
        List<String> topics = List.of(job.get("topic").asText());
        openTrace(job);
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(consumer(job))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .commitInterval(Duration.ofSeconds(1))
                .maxConcurrency(job.get("concurrency").asInt())
                .batchSize(mode.equals("quick") ? job.get("batch").asInt() : 1)
                .messageBufferSize(mode.equals("quick") ? 20_000 : 5_000)
                .build();
        if (mode.equals("async")) {
            var processor = new ReactorProcessor<>(options, Schedulers::immediate);
            processor.subscribe(topics);
            processor.react(context -> waitAsync(context.value()));
        } else {
            var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
            processor.subscribe(topics);
            processor.poll(context -> context.forEach(record -> handle(work, record.value())));
        }
    }

    private static KafkaConsumer<String, byte[]> consumer(JsonNode job) {
        var settings = new Properties();
        JsonNode client = job.get("client");
        for (String name : List.of("bootstrap.servers", "group.id", "auto.offset.reset", "fetch.max.bytes")) {
            settings.put(name, client.get(name).asText());
        }
        settings.put("fetch.max.wait.ms", client.get("fetch.wait.max.ms").asText());
        settings.put("max.poll.records", job.get("batch").asText());
        settings.put("enable.auto.commit", "false");
        return new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer());
    }

    /** The handlers of work.py. */
    private static void handle(String work, byte[] value) {
        try {
            switch (work) {
                case "no_op" -> mark(START, value);
                case "decode" -> {
                    JSON.readTree(value);
                    mark(START, value);
                }
                case "wait" -> sleep(value, 10);
                case "slow_tail" -> sleep(value, value[26] == '1' ? 500 : 5);
                default -> throw new IllegalArgumentException("There is no Java handler for " + work);
            }
        } catch (IOException | InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    private static void sleep(byte[] value, long ms) throws InterruptedException {
        mark(START, value);
        Thread.sleep(ms);
        mark(END, value);
    }

    /** The record counts as finished when this emits, so the mark comes before that. */
    private static Mono<Long> waitAsync(byte[] value) {
        mark(START, value);
        return Mono.delay(Duration.ofMillis(10)).doOnNext(tick -> mark(END, value));
    }

    private static void openTrace(JsonNode job) throws IOException {
        String stem = job.get("folder").asText() + "/" + ProcessHandle.current().pid();
        try (var file = new RandomAccessFile(stem + ".partial", "rw")) {
            trace = file.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, job.get("records").asLong() * 30);
        }
        Files.move(Path.of(stem + ".partial"), Path.of(stem + ".trace"));
    }

    /** The lock keeps marks in time order, with no holes. A reader goes by a mark's last byte, so that comes last. */
    private static synchronized void mark(byte kind, byte[] value) {
        trace.put(kind).put(value, 8, 8);
        VarHandle.storeStoreFence();
        trace.put(value[16]);
    }
}
